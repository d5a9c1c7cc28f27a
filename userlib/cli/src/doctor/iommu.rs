// SPDX-License-Identifier: MIT OR Apache-2.0

//! What lies between a device and memory: an IOMMU, bounce buffers, or nothing.

use std::collections::BTreeSet;
use std::path::Path;

use super::finding::Finding;
use crate::system;

/// How the IOMMU treats a group, given that group's directory.
pub fn mode(group: &Path) -> &'static str {
    match system::read(group.join("type")).as_deref() {
        None => "off",
        Some("identity") => "passthrough",
        Some("DMA") => "translating (strict)",
        Some("DMA-FQ") => "translating (lazy)",
        Some(_) => "managed by a driver",
    }
}

pub fn is_translating(group: &Path) -> bool {
    mode(group).starts_with("translating")
}

pub fn findings(sysfs: &Path) -> Vec<Finding> {
    let groups = Path::new("/sys/kernel/iommu_groups");
    let modes: BTreeSet<_> = system::entries(groups)
        .iter()
        .map(|group| mode(&groups.join(group)))
        .collect();
    let modes = if modes.is_empty() {
        "off".into()
    } else {
        Vec::from_iter(modes).join(", ")
    };
    let translates = modes.contains("translating");
    let iommu = Finding::ok("iommu", format!("the IOMMU is {modes}"));
    match bouncing(sysfs, translates) {
        Some(bounce) => vec![iommu, bounce],
        None if translates => vec![iommu],
        None => vec![iommu.advise(
            "only the NIC's driver enforces a revoke; boot with the IOMMU translating to have it enforced twice",
        )],
    }
}

fn bouncing(sysfs: &Path, translates: bool) -> Option<Finding> {
    const EFFECT: &str =
        "so DMA goes through bounce buffers, and peermem gives a hardware NIC no memory that would";
    if is_confidential_guest(sysfs) {
        return Some(Finding::warning(
            "bounce",
            format!("this is a confidential guest, {EFFECT}"),
            "no setting in the guest changes that; run the job in a guest whose memory is not encrypted",
        ));
    }
    // What an IOMMU translates is not bounced, whatever the command line says.
    (!translates && forces_bouncing(&system::read("/proc/cmdline")?)).then(|| {
        Finding::warning(
            "bounce",
            format!("the kernel was booted with swiotlb=force, {EFFECT}"),
            "boot without that option; a confidential guest bounces all the same, so there \
             run the job in a guest whose memory is not encrypted",
        )
    })
}

/// The option is `swiotlb=[SLABS][,AREAS][,force|noforce]`.
fn forces_bouncing(command_line: &str) -> bool {
    let words = command_line.split_whitespace();
    let mut values = words.filter_map(|word| word.strip_prefix("swiotlb="));
    values.any(|value| value.rsplit(',').next() == Some("force"))
}

/// Linux has no one place that says so. SEV without SNP shows only in the kernel's log.
fn is_confidential_guest(sysfs: &Path) -> bool {
    let has_device = |name: &&str| sysfs.join("devices/platform").join(name).exists();
    let announces_sev = |record: String| {
        let features = record.split_once(";Memory Encryption Features active:");
        features.is_some_and(|(_, features)| features.contains("SEV"))
    };
    ["sev-guest", "arm-cca-dev"].iter().any(has_device)
        || system::read("/proc/cpuinfo").is_some_and(|cpus| cpus.contains(" tdx_guest"))
        || system::kernel_log().any(announces_sev)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_force_forces() {
        for (line, forces) in [
            ("ro swiotlb=force quiet", true),
            ("swiotlb=65536,4,force", true),
            ("swiotlb=noforce", false),
            ("swiotlb=65536 iommu=force", false),
        ] {
            assert_eq!(forces_bouncing(line), forces, "{line}");
        }
    }
}
