// SPDX-License-Identifier: MIT OR Apache-2.0

//! The PCIe path between a NIC and a device, and what ACS does to it.

use std::{fs, path::Path};

use peermem::{Features, Lacks, Module, PciAddress};

use super::{
    finding::Finding,
    iommu::{self, is_translating},
};
use crate::config_space::ConfigSpace;

/// The device and the bridges above it, nearest first.
fn upstream(tree: &Path, device: PciAddress) -> Vec<PciAddress> {
    let directory = fs::canonicalize(tree.join(device.to_string())).unwrap_or_default();
    directory
        .iter()
        .rev()
        .map_while(|part| part.to_str()?.parse().ok())
        .collect()
}

fn join(devices: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    devices
        .into_iter()
        .map(|device| device.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// Whether the module lets a NIC reach a BAR through the root complex.
fn root_complex_policy(module: Option<&Module>) -> &'static str {
    match module {
        Some(module) if module.features.contains(Features::TRUST_P2P) => {
            "trust_p2p allows this path unchecked"
        }
        Some(module) if module.lacks.contains(Lacks::P2P_CHECK) => {
            "this kernel vouches for no root complex, so this path needs the module parameter trust_p2p"
        }
        _ => {
            "this path needs a root complex that the kernel vouches for, or the module parameter trust_p2p"
        }
    }
}

/// A switch routes only bus addresses by itself, and sends an IOMMU's addresses upstream.
fn translated_below_a_switch(module: Option<&Module>) -> String {
    const DETOUR: &str = "gets the IOMMU's addresses, so its traffic crosses the root complex";
    const DIRECT: &str = "gets the BAR's bus addresses, so its traffic stays in the switch, \
                          where the IOMMU cannot keep memory read-only or serve iommu_revoke";
    let advice = "for the shortest path, put the NIC's IOMMU in passthrough mode (iommu=pt)";
    match module {
        Some(module) if module.features.contains(Features::TRUST_P2P) => {
            format!("with trust_p2p the NIC {DETOUR}; {advice}")
        }
        Some(module) if module.lacks.contains(Lacks::P2P_CHECK) => {
            format!("this kernel vouches for no root complex, so the NIC {DIRECT}")
        }
        _ => format!(
            "if the kernel vouches for the root complex, the NIC {DETOUR}; otherwise it {DIRECT}"
        ),
    }
}

pub fn between(
    tree: &Path,
    nic: PciAddress,
    device: PciAddress,
    module: Option<&Module>,
) -> Finding {
    let (up, down) = (upstream(tree, nic), upstream(tree, device));
    let directory = |device: PciAddress| tree.join(device.to_string());
    let iommu = format!(
        "the NIC's IOMMU is {}",
        iommu::mode(&directory(nic).join("iommu_group"))
    );
    let Some(turn) = up.iter().position(|bridge| down.contains(bridge)) else {
        let (up, down) = (join(&up, " > "), join(down.iter().rev(), " > "));
        return Finding::warning(
            "path",
            format!("{up} > root complex > {down}; {iommu}"),
            format!(
                "{}, and some root complexes pass writes but not reads; \
                 try `peermem selftest --bar`, or put both under one PCIe switch",
                root_complex_policy(module)
            ),
        );
    };
    let below = down
        .iter()
        .rev()
        .skip_while(|&&bridge| bridge != up[turn])
        .skip(1);
    let hops: Vec<_> = up[..=turn].iter().chain(below).copied().collect();
    let path = join(&hops, " > ");

    let redirects =
        |&hop: &PciAddress| Some((hop, ConfigSpace::read(&directory(hop)).redirects()?));
    let Some(settings) = hops.iter().map(redirects).collect::<Option<Vec<_>>>() else {
        return Finding::warning(
            "path",
            format!("{path}; {iommu}; ACS cannot be read"),
            "run this as root",
        );
    };
    let redirecting: Vec<_> = settings
        .iter()
        .filter(|hop| hop.1)
        .map(|hop| hop.0)
        .collect();
    if redirecting.is_empty() {
        let finding = Finding::ok("path", format!("{path}; no ACS redirect; {iommu}"));
        return match is_translating(&directory(nic).join("iommu_group")) {
            true => finding.advise(translated_below_a_switch(module)),
            false => finding,
        };
    }
    Finding::warning(
        "path",
        format!(
            "{path}; ACS on {} redirects peer traffic to the root complex; {iommu}",
            join(&redirecting, ", ")
        ),
        format!(
            "redirection lets the IOMMU isolate these devices from each other, but is slower and fails on some \
             CPUs, and {}; if `peermem selftest --bar` fails and you trust both devices, boot with \
             'pci=disable_acs_redir={}', which gives that isolation up; behind a translating IOMMU the \
             traffic then stays in the switch only if nobody vouches for the root complex",
            root_complex_policy(module),
            join(&redirecting, ";")
        ),
    )
}
