// SPDX-License-Identifier: MIT OR Apache-2.0

//! The routes that work on each NIC.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;

use nix::libc::{EOPNOTSUPP, EPROTONOSUPPORT};
use peermem::{Access, Cause, Control, Options, PciAddress, Request, Route};
use peermem_verbs::{Device, ProtectionDomain};

use super::{finding::Finding, module};
use crate::system;

/// Whole pages at any page size.
const SCRATCH: u64 = 64 << 10;

enum Verdict {
    Works(Option<&'static str>),
    /// It could not be tried in full.
    Unproven(String),
    Fails(String),
}

pub fn on_pci(sysfs: &Path) -> Vec<PciAddress> {
    let class = sysfs.join("class/infiniband");
    let address = |name: &String| {
        let device = fs::canonicalize(class.join(name).join("device")).ok()?;
        device
            .iter()
            .rev()
            .find_map(|part| part.to_str()?.parse().ok())
    };
    system::entries(&class).iter().filter_map(address).collect()
}

/// The name of a NIC's driver, or nothing.
fn driver(sysfs: &Path, nic: &str) -> String {
    let link = fs::read_link(sysfs.join(format!("class/infiniband/{nic}/device/driver")));
    link.ok()
        .and_then(|link| Some(link.file_name()?.to_str()?.to_owned()))
        .unwrap_or_default()
}

/// A provider's own copies go through the process's mapping, where a revoke raises SIGBUS.
pub fn cpu_copies(sysfs: &Path) -> Finding {
    const ADVICE: &str = "such a copy uses memcpy on device memory, and raises SIGBUS after a revoke; \
                          on mlx5 run jobs with MLX5_SCATTER_TO_CQE=0, and on any NIC post no inline sends \
                          (IBV_SEND_INLINE) from this memory";
    let mut mlx5 = system::entries(sysfs.join("class/infiniband"));
    mlx5.retain(|nic| driver(sysfs, nic).starts_with("mlx5"));
    let scatters = std::env::var_os("MLX5_SCATTER_TO_CQE").is_none_or(|value| value != "0");
    if mlx5.is_empty() || !scatters {
        return Finding::ok("copies", "libibverbs copies inline sends with the CPU").advise(ADVICE);
    }
    let summary = format!(
        "on {}, libibverbs copies small receives and inline sends with the CPU",
        mlx5.join(", ")
    );
    Finding::warning("copies", summary, ADVICE)
}

pub fn routes(control: Option<&Control>) -> Vec<Finding> {
    let names = system::entries("/sys/class/infiniband");
    if names.is_empty() {
        let advice = "load the NIC's RDMA driver, or add soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`";
        return vec![Finding::problem("nic", "there is no RDMA device", advice)];
    }
    let obstacle = module::peer_route_obstacle(control);
    let mut usable = false;
    let mut findings = Vec::new();
    for name in names {
        let domain = match Device::open(&name).and_then(|device| ProtectionDomain::new(&device)) {
            Ok(domain) => domain,
            Err(error) => {
                let advice =
                    "install its libibverbs provider, and check the permissions in /dev/infiniband";
                findings.push(Finding::warning("nic", format!("{name}: {error}"), advice));
                continue;
            }
        };
        let peer = obstacle
            .clone()
            .map_or_else(|| peer_route(&domain, control), Verdict::Fails);
        let verdicts = [
            (Route::Peer, peer),
            (Route::DmaBuf, dmabuf_route(&domain, control)),
        ];
        let has_route = verdicts
            .iter()
            .any(|(_, verdict)| !matches!(verdict, Verdict::Fails(_)));
        usable |= has_route;
        findings.extend(verdicts.map(|(route, verdict)| {
            let summary = |state| format!("{name}: the {route} route {state}");
            match verdict {
                Verdict::Works(None) => Finding::ok("nic", summary("works")),
                Verdict::Works(Some(advice)) => Finding::ok("nic", summary("works")).advise(advice),
                Verdict::Unproven(advice) => {
                    Finding::ok("nic", summary("is present")).advise(advice)
                }
                Verdict::Fails(why) if has_route => {
                    Finding::ok("nic", summary("does not work")).advise(why)
                }
                Verdict::Fails(why) => Finding::warning("nic", summary("does not work"), why),
            }
        }));
    }
    if !usable {
        findings.push(Finding::problem(
            "nic",
            "no NIC has a route",
            "follow the advice for one of the routes above",
        ));
    }
    findings
}

/// Only a registration shows whether a driver asks the peer-memory clients.
fn peer_route(domain: &ProtectionDomain, control: Option<&Control>) -> Verdict {
    let Some(control) = control else {
        return Verdict::Unproven(
            "whether this driver uses it can be tried only with /dev/peermem".into(),
        );
    };
    try_scratch(domain, control, request(Route::Peer)).map_or_else(
        |error| Verdict::Fails(error.to_string()),
        |()| Verdict::Works(None),
    )
}

fn request(route: Route) -> Request {
    Request::new(Access::REMOTE_READ).route(route)
}

fn try_scratch(
    domain: &ProtectionDomain,
    control: &Control,
    request: Request,
) -> peermem::Result<()> {
    let scratch = control.create_host(SCRATCH, Options::default())?.map()?;
    scratch.register(domain, request).map(drop)
}

fn dmabuf_route(domain: &ProtectionDomain, control: Option<&Control>) -> Verdict {
    if !imports_dmabufs(domain) {
        return Verdict::Fails("its driver cannot import a dma-buf; that route needs one that can, such as mlx5 or irdma".into());
    }
    let Some(control) = control else {
        return Verdict::Unproven("it can be tried only with /dev/peermem".into());
    };
    let attempt = |request| try_scratch(domain, control, request);
    match attempt(request(Route::DmaBuf)) {
        Ok(()) => Verdict::Works(Some(
            "a program that calls ibv_reg_mr takes it under `peermem run`",
        )),
        Err(error)
            if error.cause() == Some(Cause::ImporterNotRevocable)
                && attempt(request(Route::DmaBuf).pinned()).is_ok() =>
        {
            Verdict::Works(Some(
                "but its driver pins, so it takes only CMA and host regions exported as pinned, which \
                 `peermem selftest --pinned` tests; for anything else it needs the module parameter \
                 iommu_revoke and a translating IOMMU",
            ))
        }
        Err(error) => Verdict::Fails(error.to_string()),
    }
}

/// A driver that imports dma-bufs objects to the file; any other objects to the call.
fn imports_dmabufs(domain: &ProtectionDomain) -> bool {
    let errno = File::open("/dev/null").ok().and_then(|file| {
        let attempt = peermem::register_dmabuf(
            domain,
            file.as_fd(),
            0,
            SCRATCH as usize,
            0,
            Access::REMOTE_READ,
        );
        attempt.err()?.route_errno(Route::DmaBuf)
    });
    !matches!(errno, Some(EOPNOTSUPP | EPROTONOSUPPORT))
}
