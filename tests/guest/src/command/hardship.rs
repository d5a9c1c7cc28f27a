// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command when it is killed, or short of descriptors, disk or memory.

use super::{FILE, names};
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use peermem_harness::device::SPARE;
use peermem_harness::guest_test;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

/// Runs a script that must exit with status 1, and returns its standard error.
#[track_caller]
fn failure(script: &str) -> Result<String> {
    let output = Command::new("sh").args(["-c", script]).output()?;
    let message = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(1), "{script}: {message}");
    Ok(message)
}

/// The writes are to `driver_override`, `unbind`, `bind` and standard output.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn give_back_repairs_a_take_that_was_killed_at_any_step() -> Result<()> {
    let device = SPARE.bdf;
    for (write, driver) in [(2, Some("vendor_driver")), (3, None), (4, Some("peermem"))] {
        let _binding = pci::Binding::new(SPARE, "vendor_driver")?;
        let status = Command::new("strace")
            .args(["-o", "/dev/null", "-e", "trace=write", "-e"])
            .arg(format!("inject=write:signal=KILL:when={write}"))
            .args(["peermem", "create", "cam", "--take-device", "--bar"])
            .arg(format!("{device}:2"))
            .status()?;
        drop(Names);
        assert_eq!(status.signal(), Some(libc::SIGKILL));
        assert_eq!(pci::driver(SPARE).as_deref(), driver);
        let reserved_for = || read_text(SPARE.sysfs().join("driver_override"));
        assert_eq!(reserved_for()?, "peermem");

        cli::text(&format!("give-back {device}"))?;
        assert_eq!(reserved_for()?, "(null)");
        assert_eq!(
            pci::driver(SPARE).as_deref(),
            driver.filter(|&name| name != "peermem")
        );
        cli::fails(
            &format!("give-back {device}"),
            &["peermem is not its driver"],
        )?;
    }
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn apply_makes_more_regions_than_it_has_descriptors_or_none() -> Result<()> {
    let _names = Names;
    let wanted: Vec<_> = (0..100).map(|number| format!("r{number}")).collect();
    let entry = |name| format!("[[region]]\nname = '{name}'\nhost = '64K'\n");
    let file = format!(
        "version = 1\n{}",
        String::from_iter(wanted.iter().map(entry))
    );
    let apply = format!("ulimit -n 32; peermem apply {FILE}");

    fs::write(FILE, format!("{file}[[region]]\nname = 'last'\nhost = 1"))?;
    assert_says(failure(&apply)?, &["no region was created", "\"last\""]);
    assert!(names()?.is_empty());
    fs::write(FILE, file)?;
    let report = run(&["sh", "-c", &apply])?;
    assert_eq!((names()?, report.lines().count()), (wanted, 100));
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn full_disk_is_one_sentence_and_status_1() -> Result<()> {
    let _names = Names;
    for line in [
        "create cam --host 64K",
        "list --json",
        "completions bash",
        "--help",
    ] {
        let message = failure(&format!("peermem {line} >/dev/full"))?;
        assert_eq!(message.lines().count(), 1, "{message}");
        assert_says(message, &["standard output", "No space left"]);
    }
    assert_eq!(names()?, ["cam"]);
    failure("peermem remove nothing 2>/dev/full")?;
    run(&["sh", "-c", "peermem watch --count 0 2>/dev/full"]).map(drop)
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn region_file_that_would_exhaust_memory_is_refused() -> Result<()> {
    let check = format!("ulimit -v 65536; peermem apply --check {FILE}");
    fs::write(FILE, format!("version = 1\nx = [{}]", "1,".repeat(2 * MIB)))?;
    assert_says(failure(&check)?, &["line 2", "no `name`"]);
    Ok(())
}
