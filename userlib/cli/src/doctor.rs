// SPDX-License-Identifier: MIT OR Apache-2.0

//! `doctor`: what on this machine would get in the way, and what to do about it.

mod cma;
mod finding;
mod iommu;
mod kernel;
mod loading;
mod machine;
mod module;
mod nics;
mod path;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use peermem::{Control, Info, Module, PciAddress, State};
use serde_json::json;

use crate::output::Format;
use crate::system;
use finding::{Finding, Status};

#[derive(clap::Args)]
#[group(id = "doctor")]
pub struct Options {
    /// Show the PCIe path to this device [default: each device that has a live region]
    #[arg(long, value_name = "BDF")]
    device: Vec<PciAddress>,
    /// Show the path from this PCI device [default: each RDMA NIC]
    #[arg(long, value_name = "BDF")]
    from: Vec<PciAddress>,
    /// Read the paths, NIC drivers, CMA areas and KVM settings from a saved copy of sysfs
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs: PathBuf,
    /// Fail on a warning too; or only on one of these topics, such as --strict=revoke,card
    #[arg(long, value_name = "TOPIC", num_args = 0.., require_equals = true, value_delimiter = ',')]
    #[arg(value_parser = finding::TOPICS)]
    strict: Option<Vec<String>>,
}

pub fn run(options: &Options, format: Format) -> Result<ExitCode> {
    let opened = Control::open();
    let control = opened.as_ref().ok();
    let module = control.map(Control::module).transpose()?;
    let regions = control.map(Control::regions).transpose()?;
    let regions = regions.unwrap_or_default();
    let mut findings = module::state(&opened, &regions)?;
    findings.extend(loading::kernels_without_module());
    findings.extend(regions.iter().filter_map(module::revocation));
    findings.extend(regions.iter().filter_map(module::lost_cards));
    findings.extend(control.iter().flat_map(|_| module::never_made(&regions)));
    let restricted = control.map(Control::restricted).transpose()?;
    findings.extend(restricted.iter().flatten().flat_map(module::restrictions));
    findings.extend(module.iter().flat_map(kernel::lacks));
    findings.extend(nics::routes(control));
    findings.push(nics::cpu_copies(&options.sysfs));
    findings.extend(cma::findings(&options.sysfs, module.as_ref(), &regions));
    findings.extend([machine::memlock(), machine::lockdown(), machine::claims()]);
    findings.extend(iommu::findings(&options.sysfs));
    findings.extend(machine::nested_guests(&options.sysfs));
    findings.extend(paths(options, &regions, module.as_ref())?);
    findings.extend(
        control
            .map(module::refusals)
            .transpose()?
            .into_iter()
            .flatten(),
    );

    let healthy = findings
        .iter()
        .all(|finding| match (finding.status, &options.strict) {
            (Status::Warning, Some(topics)) => {
                !topics.is_empty() && !topics.iter().any(|topic| topic == finding.topic)
            }
            (status, _) => status != Status::Problem,
        });
    let lacks = module.as_ref().map(kernel::lack_names);
    let report = json!({ "healthy": healthy, "findings": findings, "lacks": lacks });
    format.print(&report, || {
        findings.iter().flat_map(Finding::lines).collect()
    })?;
    Ok(if healthy {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn paths(options: &Options, regions: &[Info], module: Option<&Module>) -> Result<Vec<Finding>> {
    let tree = options
        .sysfs
        .join(system::PCI_DEVICES.trim_start_matches("/sys/"));
    for device in options.device.iter().chain(&options.from) {
        ensure!(
            tree.join(device.to_string()).exists(),
            "there is no PCI device {device} in {}",
            tree.display()
        );
    }
    let mut devices = options.device.clone();
    if devices.is_empty() {
        let live = regions.iter().filter(|info| info.state == State::Live);
        devices = live.filter_map(|info| Some(info.bar?.device)).collect();
        devices.sort();
        devices.dedup();
    }
    let nics = if options.from.is_empty() {
        nics::on_pci(&options.sysfs)
    } else {
        options.from.clone()
    };
    Ok(if nics.is_empty() {
        vec![Finding::ok(
            "path",
            "no RDMA NIC is a PCI device, so no PCIe path matters",
        )]
    } else if devices.is_empty() {
        vec![
            Finding::ok("path", "no BAR is in use that this user can see")
                .advise("name a device with --device to see its PCIe path"),
        ]
    } else {
        let pairs = nics
            .iter()
            .flat_map(|&nic| devices.iter().map(move |&device| (nic, device)));
        pairs
            .map(|(nic, device)| path::between(&tree, nic, device, module))
            .collect()
    })
}
