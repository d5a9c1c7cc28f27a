// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a kernel or a NIC does not have a route at all.

use std::fs;

use crate::{Control, Features, peer_route_remedy};

/// The drivers of the PCI functions on which irdma runs.
const IRDMA_PARENTS: [&str; 3] = ["i40e", "ice", "idpf"];

/// Why no NIC has the peer route, with a remedy; `None` if nothing is known to be in the way.
/// Without `control` it cannot tell that the module was loaded before the RDMA core.
pub fn peer_route_obstacle(control: Option<&Control>) -> Option<String> {
    let has_route = control
        .and_then(|control| control.module().ok())
        .map(|module| module.features.contains(Features::PEER_ROUTE));
    if has_route == Some(true) {
        return None;
    }
    const NO_ABI: &str = "this kernel's RDMA core has no peer-memory ABI";
    const RELOAD: &str = "run `rmmod peermem`, then `modprobe peermem`";
    match (core_has_peer_abi(), has_route) {
        (Some(false), _) => Some(format!("{NO_ABI}; {}", peer_route_remedy())),
        (Some(true), Some(_)) => Some(format!("peermem was loaded before the RDMA core; {RELOAD}")),
        (None, Some(_)) => Some(format!(
            "{NO_ABI}, or was loaded after peermem; {RELOAD}, and if that does not help, {}",
            peer_route_remedy()
        )),
        (_, None) => None,
    }
}

/// `None` where the kernel's symbols are hidden, as they can be in a container.
fn core_has_peer_abi() -> Option<bool> {
    let symbols = fs::read_to_string("/proc/kallsyms").ok()?;
    (!symbols.is_empty()).then(|| symbols.contains(" ib_register_peer_memory_client"))
}

/// What to say of the RDMA device `nic` after `ibv_reg_dmabuf_mr` has failed as unsupported.
pub fn dmabuf_route_obstacle(nic: &str) -> String {
    let link = fs::read_link(format!("/sys/class/infiniband/{nic}/device/driver"));
    let link = link.unwrap_or_default();
    let driver = link.file_name().unwrap_or_default().to_string_lossy();
    let remedy = if driver.starts_with("mlx5") {
        "mlx5 needs on-demand paging for that, in the kernel (CONFIG_INFINIBAND_ON_DEMAND_PAGING) \
         and in the NIC's firmware, so update whichever lacks it, or use the peer route; \
         `ibv_devinfo -v` shows ODP_SUPPORT when both have it"
    } else if IRDMA_PARENTS.contains(&&*driver) {
        "current releases of irdma can, so update the kernel and rdma-core"
    } else {
        "use a NIC whose driver can, such as mlx5 or irdma"
    };
    format!("the driver of {nic} cannot import a dma-buf; {remedy}")
}
