// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `peermem doctor` says of a module that does not load, or will not after a reboot.

use super::findings;
use crate::support::cli::{self, assert_says};
use crate::support::*;
use anyhow::{Context, Result, ensure};
use peermem_harness::{Series, guest_test, series};
use std::fs;

/// The kernel says this of a module that was built before OFED was installed.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn says_what_to_rebuild_for_a_peer_core_that_came_later() -> Result<()> {
    const SYMBOL: &str = "ib_unregister_peer_memory_client";
    write_text(
        "/dev/kmsg",
        &format!("peermem: no symbol version for {SYMBOL}\n"),
    )?;
    run(&["rmmod", "peermem"])?;
    let report = cli::json("doctor");
    run(&peermem_harness::LOAD_MODULE)?;
    assert_says(
        findings(&report?, "module"),
        &["another peer-memory core", SYMBOL, "peermem-prepare-kernel"],
    );
    Ok(())
}

/// Debian builds its 7.x kernels without symbol versions, so there the test writes the kernel's
/// complaint into the log itself.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn says_what_to_rebuild_for_another_peer_core() -> Result<()> {
    const SYMBOL: &str = "ib_register_peer_memory_client";
    run(&["rmmod", "peermem"])?;
    let provoke = || {
        if series() >= Series::Linux7_3 {
            return write_text(
                "/dev/kmsg",
                &format!("peermem: disagrees about version of symbol {SYMBOL}\n"),
            );
        }
        // An entry of the table of versions is the checksum in 8 bytes, then the padded name.
        let mut module = fs::read(run(&["modinfo", "-n", "peermem"])?.trim())?;
        let name = format!("{SYMBOL:\0<56}");
        let at = module
            .windows(name.len())
            .position(|bytes| bytes == name.as_bytes());
        module[at.context("the symbol has no version")? - 8] ^= 1;
        fs::write("/tmp/peermem.ko", module)?;
        ensure!(run(&["insmod", "/tmp/peermem.ko"]).is_err(), "it loaded");
        Ok(())
    };
    let report = provoke().and_then(|()| cli::json("doctor"));
    run(&peermem_harness::LOAD_MODULE)?;
    assert_says(
        findings(&report?, "module"),
        &["another peer-memory core", SYMBOL, "peermem-prepare-kernel"],
    );
    Ok(())
}

/// Enforcement lasts until a reboot, so only the guest that this test spoils has it.
#[guest_test(kernels = [Distro], without_peer_rxe, spoils_machine)]
fn names_the_signature_that_the_kernel_rejects() -> Result<()> {
    run(&["rmmod", "peermem"])?;
    assert!(!findings(&cli::json("doctor")?, "module").contains("signature"));
    write_text("/sys/module/module/parameters/sig_enforce", "1")?;
    let refusal = run(&["modprobe", "peermem"]).expect_err("it is not signed");
    assert_says(refusal, &["Key was rejected by service"]);
    assert_says(
        findings(&cli::json("doctor")?, "module"),
        &[
            "problem",
            "signature",
            "mokutil --import /var/lib/dkms/mok.pub",
        ],
    );
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn names_each_installed_kernel_without_the_module() -> Result<()> {
    let kernels = [
        (
            "9.1-bare",
            "kernel",
            "kernel/fs/xfs/xfs.ko.xz:\nupdates/nvidia-peermem.ko:\n",
        ),
        ("9.2-whole", "kernel", "updates/dkms/peermem.ko.xz:\n"),
        ("9.3-headers", "build", ""),
    ];
    for (release, directory, index) in kernels {
        fs::create_dir_all(format!("/lib/modules/{release}/{directory}"))?;
        fs::write(format!("/lib/modules/{release}/modules.dep"), index)?;
    }
    let report = cli::json("doctor");
    for (release, ..) in kernels {
        fs::remove_dir_all(format!("/lib/modules/{release}"))?;
    }
    let found = findings(&report?, "module");
    assert_eq!(found.matches("has no peermem module").count(), 1, "{found}");
    assert_says(found, &["warning", "peermem-prepare-kernel 9.1-bare"]);
    Ok(())
}
