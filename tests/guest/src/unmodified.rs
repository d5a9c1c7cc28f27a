// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs and libraries that know nothing of peermem, on a BAR's sysfs resource file.

use crate::support::*;
use anyhow::{Result, ensure};
use peermem_harness::device::{BAR, Device, SPARE};
use peermem_harness::{guest_test, host};
use std::process::Command;

const MESSAGE: usize = 64 * KIB;

fn resource_file(device: Device) -> String {
    device.sysfs().join("resource2").display().to_string()
}

/// Runs a perftest server on one BAR and its client on another. The client uses the first half of
/// its buffer and the server the second, so the transfer makes those equal.
fn perftest(program: &str, port: u16) -> Result<()> {
    host::write(BAR, 0, &pattern(fastrand::u64(..), 2 * MESSAGE))?;
    host::write(SPARE, 0, &pattern(fastrand::u64(..), 2 * MESSAGE))?;
    let command = |device| {
        let mut command = Command::new(program);
        command.args(["--ib-dev=rxe0", "--gid-index=1", "--iters=8", "--CPU-freq"]);
        command
            .arg(format!("--size={MESSAGE}"))
            .arg(format!("--port={port}"));
        command.arg(format!("--mmap={}", resource_file(device)));
        command
    };
    let before = peermem::Control::open()?.module()?.total_registrations;
    let mut server = command(BAR).spawn()?;
    wait_until("the server listens", || {
        ensure!(server.try_wait()?.is_none(), "the server has ended");
        Ok(read_text("/proc/net/tcp")?.contains(&format!(":{port:04X} 00000000:0000 0A")))
    })?;
    ensure!(
        command(SPARE).arg("10.0.0.1").status()?.success(),
        "the client failed"
    );
    ensure!(server.wait()?.success(), "the server failed");

    assert_eq!(
        peermem::Control::open()?.module()?.total_registrations,
        before + 2
    );
    let clients = host::read(SPARE, 0, MESSAGE)?;
    assert_bytes(&host::read(BAR, MESSAGE as u64, MESSAGE)?, &clients);
    assert!(
        clients.iter().any(|&byte| byte != clients[0]),
        "equal bytes prove nothing"
    );
    Ok(())
}

#[guest_test]
fn ib_write_bw() -> Result<()> {
    perftest("ib_write_bw", 18601)
}

#[guest_test]
fn ib_read_bw() -> Result<()> {
    perftest("ib_read_bw", 18602)
}

#[guest_test]
fn ib_send_bw() -> Result<()> {
    perftest("ib_send_bw", 18603)
}

#[guest_test]
fn libfabric_rma_write() -> Result<()> {
    let (source, bytes) = ("/tmp/libfabric-source", pattern(fastrand::u64(..), MESSAGE));
    std::fs::write(source, &bytes)?;
    run(&[
        "peermem-fabric-write",
        "10.0.0.1",
        source,
        &resource_file(BAR),
    ])?;
    assert_bytes(&host::read(BAR, 0, MESSAGE)?, &bytes);
    Ok(())
}
