// SPDX-License-Identifier: MIT OR Apache-2.0

//! Why the module does not load, now or after the next boot.

use std::path::Path;

use super::finding::Finding;
use crate::system;

const KERNELS: &str = "/lib/modules";
const DKMS_KEY: &str = "/var/lib/dkms/mok.pub";
const UBUNTU_KEY: &str = "/var/lib/shim-signed/mok/MOK.der";

/// The symbol whose version a record of the kernel's log complains of.
fn mismatch(record: &str) -> Option<&str> {
    // The second is said of a module that was built before the symbol's provider was there.
    let complaints = ["disagrees about version of symbol", "no symbol version for"];
    let mut found = complaints
        .iter()
        .filter_map(|it| record.split_once(&format!(";peermem: {it} ")));
    found.next().map(|(_, symbol)| symbol)
}

fn is_rejection(record: &str) -> bool {
    record.contains(";Loading of ") && record.ends_with(" is rejected")
        || record.contains("unsigned module loading is restricted")
}

pub fn not_loaded() -> Finding {
    let is_failure = |record: &String| mismatch(record).is_some() || is_rejection(record);
    let latest = system::kernel_log().filter(is_failure).last();
    let Some(symbol) = latest.as_deref().and_then(mismatch) else {
        if demands_signatures() {
            return untrusted_key();
        }
        let advice = "run `modprobe peermem`; if that fails, see `dkms status` and `dmesg`, \
                      or run this again as root";
        return Finding::problem("module", "peermem is not loaded", advice);
    };
    let provider = if symbol.contains("peer_memory") {
        "peer-memory core (OFED or the patched ib_core)"
    } else {
        "kernel"
    };
    Finding::problem(
        "module",
        format!(
            "peermem is not loaded; the kernel's log says that it was built for another \
             {provider}, with another version of {symbol}"
        ),
        "rebuild peermem with `peermem-prepare-kernel`, or with `make` if you built it from \
         source, and then run `modprobe peermem`",
    )
}

fn demands_signatures() -> bool {
    let enforced = system::read("/sys/module/module/parameters/sig_enforce");
    enforced.as_deref() == Some("Y") || system::lockdown().is_some()
}

/// The kernel's log does not say which module it has rejected.
fn untrusted_key() -> Finding {
    let key = match Path::new(UBUNTU_KEY).exists() {
        true => UBUNTU_KEY,
        false => DKMS_KEY,
    };
    Finding::problem(
        "module",
        "peermem is not loaded, and this kernel takes only modules whose signature it trusts, \
         as under Secure Boot",
        format!(
            "if `modprobe peermem` says that the key was rejected or that this is not permitted, \
             run `mokutil --import {key}`, reboot, and choose \"Enroll MOK\" on the console"
        ),
    )
}

/// A failed build lets a kernel's upgrade go on, and is easily missed among apt's output.
pub fn kernels_without_module() -> impl Iterator<Item = Finding> {
    let lacks_module = |release: &String| {
        let directory = Path::new(KERNELS).join(release);
        let index = system::read(directory.join("modules.dep")).unwrap_or_default();
        // Headers and removed kernels leave directories too.
        directory.join("kernel").exists() && !index.contains("/peermem.ko")
    };
    let releases = system::entries(KERNELS).into_iter();
    releases.filter(lacks_module).map(|release| {
        Finding::warning(
            "module",
            format!("the installed kernel {release} has no peermem module"),
            format!(
                "before you boot it, run `peermem-prepare-kernel {release}` from peermem-dkms, \
                 which builds the module or says what is missing"
            ),
        )
    })
}
