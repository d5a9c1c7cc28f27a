// SPDX-License-Identifier: MIT OR Apache-2.0

//! BAR memory follows its device. Each event comes under traffic.

mod adopting;
mod buffers;
mod sleep;
mod strays;

use crate::support::pci::{Binding, Removal};
use crate::support::*;
use anyhow::{Result, ensure};
use peermem::{Cause, DeviceMode, Reason};
use peermem_harness::device::{Device, HOTPLUG, NVME, SPARE};
use peermem_harness::{guest_test, host};
use peermem_verbs::Access;
use serde_json::json;

const LENGTH: usize = 8 * PAGE;

fn memory(kind: Kind, device: Device) -> Result<Memory> {
    Memory::on(kind, device, 0, LENGTH)
}

/// A region on a device that peermem drives.
fn owned(device: Device) -> Result<(Binding, Memory)> {
    let binding = Binding::new(device, "peermem")?;
    let memory = memory(Kind::Bar, device)?;
    assert_eq!(memory.region().info()?.device_mode, DeviceMode::Owned);
    Ok((binding, memory))
}

/// `event` must revoke `memory` before it returns, and no other device's memory.
fn assert_revokes<T>(
    memory: &Memory,
    reason: Reason,
    event: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (nic, bystander) = (Nic::open()?, Memory::new(Kind::Bar, PAGE)?);
    let in_use = InUse::start(&nic, memory, Adoption::ByRegistration)?;
    let result = event()?;
    in_use.assert_revoked(reason)?;
    assert_live(bystander.region())?;
    Ok(result)
}

fn assert_usable_again(device: Device) -> Result<()> {
    let (nic, memory) = (Nic::open()?, memory(Kind::Bar, device)?);
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)
}

fn bind_and_unbind(kind: Kind) -> Result<()> {
    let bind = || Binding::new(SPARE, "pci-stub");
    let _binding = assert_revokes(&memory(kind, SPARE)?, Reason::DriverBound, bind)?;
    assert_revokes(&memory(kind, SPARE)?, Reason::DriverUnbound, || {
        pci::unbind(SPARE)
    })?;
    assert_usable_again(SPARE)
}
for_kinds!(bind_and_unbind: Bar, Sysfs);

fn unbind_of_the_mappings_driver(kind: Kind) -> Result<()> {
    assert_revokes(&memory(kind, SPARE)?, Reason::DriverUnbound, || {
        pci::unbind(SPARE)
    })
}
for_kinds!(unbind_of_the_mappings_driver: VendorBar, Uio);

#[guest_test]
fn unbind_of_an_owned_device() -> Result<()> {
    let (_binding, memory) = owned(SPARE)?;
    assert_revokes(&memory, Reason::DriverUnbound, || pci::unbind(SPARE))
}

/// A device with a driver is unbound first.
fn reason_for_removal(device: Device) -> Reason {
    pci::driver(device).map_or(Reason::DeviceRemoved, |_| Reason::DriverUnbound)
}

fn assert_survives_sysfs_remove(memory: &Memory) -> Result<()> {
    let removal = assert_revokes(memory, reason_for_removal(SPARE), || Removal::new(SPARE))?;
    // The kernel leaves sysfs and uio mappings in place, pointing at nothing.
    let cause = Nic::open()?.refusal(&memory.map, Access::READ_WRITE)?.cause;
    assert!(
        matches!(cause, Cause::OrphanMapping | Cause::Revoked),
        "{cause:?}"
    );
    drop(removal);
    assert_usable_again(SPARE)
}

fn sysfs_remove(kind: Kind) -> Result<()> {
    assert_survives_sysfs_remove(&memory(kind, SPARE)?)
}
for_kinds!(sysfs_remove: Bar, Sysfs, Uio);

#[guest_test]
fn sysfs_remove_of_an_owned_device() -> Result<()> {
    let (_binding, memory) = owned(SPARE)?;
    assert_survives_sysfs_remove(&memory)
}

fn assert_survives_replug(memory: &Memory) -> Result<()> {
    let (nic, reason) = (Nic::open()?, reason_for_removal(HOTPLUG));
    let address = pci::resource(HOTPLUG, pci::MEMORY_BAR)?;
    let in_use = InUse::start(&nic, memory, Adoption::ByIoctl)?;
    host::unplug(HOTPLUG)?;
    let dead = in_use.assert_revoked(reason);
    host::plug(HOTPLUG)?;
    let dead = dead?;

    // The new device answers at the very addresses that the old MR held.
    assert_eq!(pci::resource(HOTPLUG, pci::MEMORY_BAR)?, address);
    pci::write(HOTPLUG, "enable", "1")?;
    nic.assert_dead(dead.remote(0));
    assert_bytes(&host::read(HOTPLUG, 0, LENGTH)?, &[0; LENGTH]);
    assert_usable_again(HOTPLUG)
}

fn device_del(kind: Kind) -> Result<()> {
    assert_survives_replug(&memory(kind, HOTPLUG)?)
}
for_kinds!(device_del: Bar, Sysfs, Uio);

#[guest_test]
fn device_del_of_an_owned_device() -> Result<()> {
    let (_binding, memory) = owned(HOTPLUG)?;
    assert_survives_replug(&memory)
}

#[guest_test]
fn reset_of_an_owned_device() -> Result<()> {
    for (device, method) in [(HOTPLUG, "bus"), (NVME, "flr")] {
        let (_binding, memory) = owned(device)?;
        assert!(read_text(device.sysfs().join("reset_method"))?.starts_with(method));
        assert_revokes(&memory, Reason::DeviceReset, || {
            pci::write(device, "reset", "1")
        })?;
        assert_usable_again(device)?;
    }
    Ok(())
}

#[guest_test]
fn reset_of_a_vfio_device() -> Result<()> {
    let memory = memory(Kind::Vfio, HOTPLUG)?;
    assert_revokes(&memory, Reason::Zapped, || reset_vfio(&memory.file))?;
    let nic = Nic::open()?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)
}

/// The error is raised at the device's root port, since ivshmem has no AER of its own.
fn assert_survives_aer(error: &str) -> Result<()> {
    let (nic, (_binding, old)) = (Nic::open()?, owned(HOTPLUG)?);
    let in_use = InUse::start(&nic, &old, Adoption::ByIoctl)?;
    let line = format!("pcie_aer_inject_error {} {error}", HOTPLUG.bus);
    let answer = host::qmp("human-monitor-command", json!({"command-line": line}))?;
    ensure!(
        answer.as_str().is_some_and(|text| text.starts_with("OK")),
        "{answer}"
    );
    in_use.wait_for_revocation()?;
    in_use.assert_revoked(Reason::DeviceError)?;
    wait_until("the device has recovered", || {
        Ok(memory(Kind::Bar, HOTPLUG).is_ok())
    })?;
    assert_usable_again(HOTPLUG)
}

#[guest_test]
fn nonfatal_aer_error_on_an_owned_device() -> Result<()> {
    assert_survives_aer("POISON_TLP")
}

#[guest_test]
fn fatal_aer_error_on_an_owned_device() -> Result<()> {
    assert_survives_aer("MALF_TLP")
}

#[guest_test(without_peer_rxe)]
fn driver_takes_no_device_unasked() -> Result<()> {
    assert!(write_text("/sys/bus/pci/drivers/peermem/bind", SPARE.bdf).is_err());
    assert_eq!(pci::driver(SPARE), None);
    Ok(())
}
