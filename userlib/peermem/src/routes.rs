// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why a kernel does not have the peer route at all.

use std::fs;

use crate::{Control, Features, peer_route_remedy};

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
