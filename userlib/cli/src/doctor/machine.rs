// SPDX-License-Identifier: MIT OR Apache-2.0

//! Limits and policies of the kernel and of this process.

use std::path::Path;

use peermem::{Bytes, Memlock};

use super::finding::Finding;
use crate::system;

pub fn memlock() -> Finding {
    let memlock = Memlock::current();
    let Some(limit) = memlock.limit.map(Bytes) else {
        return Finding::ok("memlock", "this process has no limit");
    };
    if memlock.exempt {
        let summary = format!("the limit is {limit}, but CAP_IPC_LOCK lifts it for this process");
        return Finding::ok("memlock", summary)
            .advise("run this as the job's user, where the job runs, to see its limit");
    }
    let summary =
        format!("this process may register only {limit} on the peer route, BARs and CMA included");
    Finding::warning("memlock", summary, Memlock::REMEDY)
}

pub fn lockdown() -> Finding {
    match system::lockdown() {
        None if !Path::new("/sys/kernel/security/lsm").exists() => Finding::ok(
            "lockdown",
            "securityfs is not mounted, so whether the kernel is locked down is not known",
        ),
        None => Finding::ok("lockdown", "the kernel is not locked down"),
        Some(level) => Finding::warning(
            "lockdown",
            format!("kernel lockdown ({level}) forbids BAR regions and mapping BARs through sysfs"),
            "register the mapping that the device's own driver offers; CMA and host regions still work",
        ),
    }
}

pub fn claims() -> Finding {
    if !system::claimed_bars_are_refused() {
        return Finding::ok(
            "claims",
            "a BAR can be a region even if a driver has claimed it",
        );
    }
    Finding::ok("claims", "under CONFIG_IO_STRICT_DEVMEM, a BAR that a driver has claimed cannot be a region")
        .advise("register that driver's own mapping, use --take-device, or set the module parameter claimed_bars")
}

/// KVM can be told to keep a page of a revoked mapping for a nested guest.
pub fn nested_guests(sysfs: &Path) -> Option<Finding> {
    let is_on = |module: &str, parameter: &str| {
        let value = system::read(sysfs.join(format!("module/{module}/parameters/{parameter}")))?;
        Some(value != "N" && value != "0")
    };
    let module = ["kvm_intel", "kvm_amd"]
        .into_iter()
        .find(|module| is_on(module, "nested") == Some(true))?;
    is_on("kvm", "allow_unsafe_mappings").filter(|is_on| *is_on)?;
    let advice = format!("load kvm with allow_unsafe_mappings=0, or {module} with nested=0");
    let summary = format!(
        "{module} allows nested guests, so a user of /dev/kvm can keep a page of a revoked mapping"
    );
    Some(Finding::warning("kvm", summary, advice))
}
