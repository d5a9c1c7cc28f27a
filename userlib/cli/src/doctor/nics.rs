// SPDX-License-Identifier: MIT OR Apache-2.0

//! The routes that work on each NIC.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;

use nix::libc::{ENOMEM, EOPNOTSUPP, EPERM, EPROTONOSUPPORT};
use peermem::{Access, Cause, Control, Lacks, Mapping, Options, PciAddress, Request, Route};
use peermem_verbs::{Device, ProtectionDomain};

use super::finding::Finding;
use crate::system;

/// Whole pages at any page size.
const SCRATCH: u64 = 64 << 10;

enum Verdict {
    Works(Option<String>),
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
                          on mlx5 run jobs under `peermem run` or with MLX5_SCATTER_TO_CQE=0, and on any NIC post no inline sends \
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
    let obstacle = peermem::peer_route_obstacle(control);
    let scratch = scratch(control);
    let module = control.and_then(|control| control.module().ok());
    let can_cut = module.is_some_and(|module| !module.lacks.contains(Lacks::IOVA_RUN));
    let (mut opened, mut usable) = (false, false);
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
            .map_or_else(|| peer_route(&domain, &scratch), Verdict::Fails);
        let peer_works = matches!(peer, Verdict::Works(_));
        let verdicts = [
            (Route::Peer, peer),
            (Route::DmaBuf, dmabuf_route(&domain, &scratch, can_cut)),
        ];
        opened = true;
        usable |= verdicts
            .iter()
            .any(|(_, verdict)| !matches!(verdict, Verdict::Fails(_)));
        findings.extend(verdicts.map(|(route, verdict)| {
            let summary = |state| format!("{name}: the {route} route {state}");
            match verdict {
                Verdict::Works(None) => Finding::ok("nic", summary("works")),
                Verdict::Works(Some(advice)) => Finding::ok("nic", summary("works")).advise(advice),
                Verdict::Unproven(advice) => {
                    Finding::ok("nic", summary("is present")).advise(advice)
                }
                // The peer route serves all memory and all programs; the reverse is not so.
                Verdict::Fails(why) if peer_works => Finding::ok("nic", summary("is not needed"))
                    .advise(format!(
                        "only a program that calls ibv_reg_dmabuf_mr itself would miss it: {why}"
                    )),
                Verdict::Fails(why) => Finding::warning("nic", summary("does not work"), why),
            }
        }));
    }
    if !opened {
        let advice = "follow the advice for one of them above";
        findings.push(Finding::problem("nic", "no NIC can be opened", advice));
    } else if !usable {
        findings.push(Finding::problem(
            "nic",
            "no NIC has a route",
            "follow the advice for one of the routes above",
        ));
    }
    findings
}

/// Memory to try the routes on, or why they cannot be tried.
type Scratch = Result<Mapping, String>;

fn scratch(control: Option<&Control>) -> Scratch {
    let control = control.ok_or("it can be tried only with /dev/peermem")?;
    let region = control.create_host(SCRATCH, Options::default());
    region.and_then(|region| region.map()).map_err(untried)
}

fn untried(error: peermem::Error) -> String {
    format!("it could not be tried: {error}")
}

/// Only a registration shows whether a driver asks the peer-memory clients.
fn peer_route(domain: &ProtectionDomain, scratch: &Scratch) -> Verdict {
    let attempt = match scratch {
        Ok(scratch) => scratch.register(domain, request(Route::Peer)),
        Err(why) => return Verdict::Unproven(why.clone()),
    };
    match attempt {
        Ok(_) => Verdict::Works(None),
        // The memlock limit of this process says nothing of the route.
        Err(error) if error.cause().is_none() && matches!(error.errno(), ENOMEM | EPERM) => {
            Verdict::Unproven(untried(error))
        }
        Err(error) => Verdict::Fails(error.to_string()),
    }
}

fn request(route: Route) -> Request {
    Request::new(Access::REMOTE_READ).route(route)
}

fn dmabuf_route(domain: &ProtectionDomain, scratch: &Scratch, can_cut: bool) -> Verdict {
    if !imports_dmabufs(domain) {
        return Verdict::Fails(peermem::dmabuf_route_obstacle(domain.device().name()));
    }
    let scratch = match scratch {
        Ok(scratch) => scratch,
        Err(why) => return Verdict::Unproven(why.clone()),
    };
    let attempt = |request| scratch.register(domain, request).map(drop);
    match attempt(request(Route::DmaBuf)) {
        Ok(()) => Verdict::Works(Some(
            "a program that calls ibv_reg_mr takes it under `peermem run`".into(),
        )),
        Err(error)
            if error.cause() == Some(Cause::ImporterNotRevocable)
                && attempt(request(Route::DmaBuf).pinned()).is_ok() =>
        {
            let mut advice = "but its driver pins, so it takes only CMA and host regions exported as pinned, as \
                              `peermem run` does after --allow-pin and `peermem selftest --pinned` tests"
                .to_owned();
            if can_cut {
                advice += "; for anything else it needs the module parameter iommu_revoke and a translating IOMMU";
            }
            Verdict::Works(Some(advice))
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
