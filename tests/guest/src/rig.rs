// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rig itself: the guest that it promises, and that the runner fails what it must.

use crate::support::pci;
use anyhow::{Result, ensure};
use peermem_harness::device::{self, Device};
use peermem_harness::{Means, guest_test, has, host};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::{fs, thread};

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn guest_has_roce_and_cma() -> Result<()> {
    let port = "/sys/class/infiniband/rxe0/ports/1";
    assert_eq!(fs::read_to_string(format!("{port}/state"))?, "4: ACTIVE\n");
    assert!(fs::read_to_string(format!("{port}/gids/1"))?.ends_with(":ffff:0a00:0001\n"));
    let memory = fs::read_to_string("/proc/meminfo")?;
    let is_the_area = |line: &str| line.starts_with("CmaTotal") && line.contains(" 524288 ");
    assert_eq!(memory.lines().any(is_the_area), has(Means::Cma));
    assert_eq!(std::env::var("PEERMEM_BDF")?, device::BAR.bdf);
    Ok(())
}

fn bar_size(device: Device) -> Result<u64> {
    Ok(fs::metadata(device.sysfs().join("resource2"))?.len())
}

#[guest_test(without_peer_rxe)]
fn replugged_device_has_new_memory() -> Result<()> {
    let slot = device::HOTPLUG;
    host::write(slot, 0, b"old")?;
    host::unplug(slot)?;
    assert!(!slot.sysfs().exists());
    host::plug(slot)?;
    assert_eq!(bar_size(slot)?, slot.size());
    assert_eq!(host::read(slot, 0, 3)?, [0; 3]);
    assert_eq!(host::read_unplugged(slot, 0, 3)?, b"old");
    Ok(())
}

fn switch_bars_off_and_on(device: Device) -> Result<()> {
    const COMMAND: u64 = 4;
    const MEMORY_DECODING: u8 = 2;
    let (config, mut on) = (pci::open(device, "config")?, [0]);
    config.read_exact_at(&mut on, COMMAND)?;
    ensure!(on[0] & MEMORY_DECODING != 0, "the BARs are off already");
    for _ in 0..300 {
        config.write_all_at(&[on[0] & !MEMORY_DECODING], COMMAND)?;
        config.write_all_at(&on, COMMAND)?;
        thread::sleep(std::time::Duration::from_millis(1));
    }
    Ok(())
}

/// A request that QEMU loses is never answered, and the test then misses its deadline.
#[guest_test(kernels = [Distro], needs = [IoPorts], without_peer_rxe)]
fn host_answers_while_the_memory_map_changes() -> Result<()> {
    let bytes = host::read(device::BAR, 0, 8)?;
    let switching = thread::spawn(|| switch_bars_off_and_on(device::SPARE));
    let mut answers = 0;
    while !switching.is_finished() {
        assert_eq!(host::read(device::BAR, 0, 8)?, bytes);
        answers += 1;
    }
    switching.join().expect("the other thread panicked")?;
    ensure!(answers > 1, "the threads never overlapped");
    Ok(())
}

#[guest_test(machines = [Pair], kernels = [Distro], without_peer_rxe)]
fn pair_is_linked() -> Result<()> {
    let listener = std::net::UdpSocket::bind("10.0.0.1:7000")?;
    let sent = host::run_on_peer(&["bash", "-c", "echo hello >/dev/udp/10.0.0.1/7000"])?;
    ensure!(sent.status == 0, "{sent:?}");
    let (length, sender) = listener.recv_from(&mut [0; 16])?;
    assert_eq!((length, sender.ip().to_string().as_str()), (6, "10.0.0.2"));
    Ok(())
}

#[guest_test(kernels = [Stock], fails_with = "status 101")]
fn runner_fails_a_panic() {
    panic!("on purpose");
}

#[guest_test(kernels = [Stock], fails_with = "no verdict")]
fn runner_fails_a_missing_verdict() {
    std::process::exit(0);
}

#[guest_test(kernels = [Stock], seconds = 1, spoils_machine, fails_with = "deadline")]
fn runner_fails_a_hang() {
    std::thread::sleep(std::time::Duration::MAX);
}

#[guest_test(machines = [Pair], kernels = [Distro], spoils_machine, fails_with = "reported: WARNING:")]
fn runner_fails_a_kernel_warning() -> Result<()> {
    ensure!(
        Command::new("modprobe")
            .arg("warn_on_load")
            .status()?
            .success()
    );
    Ok(())
}
