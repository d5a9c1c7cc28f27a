// SPDX-License-Identifier: MIT OR Apache-2.0

//! Other drivers' mappings under real DMA, which needs no soft-RoCE.

use crate::edu::Driver;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::EMEDIUMTYPE;
use nix::sys::mman::ProtFlags;
use peermem::{Cause, Control, Handle, Reason, Route};
use peermem_harness::device::{HOTPLUG, SPARE};
use peermem_harness::{Means, guest_test, has};

const LENGTH: usize = 4 * PAGE;

fn is_reached(kind: Kind) -> Result<()> {
    let (driver, memory) = (Driver::load()?, Memory::new(kind, LENGTH)?);
    let mr = driver.edu().register(Route::Peer, &memory)?;
    mr.assert_reaches(kind, &memory, PAGE - 1001)?;
    if kind == Kind::VendorPages && !has(Means::NoWritableIoPins) {
        assert_eq!(Control::open()?.module()?.mrs, 0);
        refused(memory.adopt(), EMEDIUMTYPE, Cause::PinnablePages);
        return Ok(());
    }
    memory.map.unmap(0, LENGTH)?;
    mr.assert_revoked();
    Ok(())
}
for_kinds!(is_reached: Sysfs, VendorBar, VendorBuffer, VendorPages, CmaHeap, Vfio, Uio; without_peer_rxe);

/// `event` must stop a device in the middle of its writes, and take its addresses away.
fn assert_ends<T>(
    memory: Memory,
    reason: Reason,
    event: impl FnOnce(&Memory, &Handle) -> Result<T>,
) -> Result<()> {
    let (driver, adopted) = (Driver::load()?, memory.adopt()?);
    let mr = driver.edu().register(Route::Peer, &memory)?;
    let (address, mut canary) = (mr.layout()?.first_address, Vec::new());
    mr.assert_cut_off_by(|| {
        let _result = event(&memory, &adopted)?;
        canary = memory.fill(1)?;
        assert_revoked(&adopted, reason)
    })?;
    driver.edu().assert_faults(address)?;
    assert_bytes(&memory.contents()?, &canary);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn ends_with_its_mapping() -> Result<()> {
    let bar = || Memory::new(Kind::VendorBar, LENGTH);
    assert_ends(bar()?, Reason::Requested, |_, it| Ok(it.revoke()?))?;
    assert_ends(bar()?, Reason::Unmapped, |it, _| {
        Ok(it.map.relocate(LENGTH)?)
    })?;
    assert_ends(bar()?, Reason::Unmapped, |it, _| {
        Ok(it.map.overlay_anonymous(PAGE, PAGE)?)
    })?;
    assert_ends(bar()?, Reason::ProtectionChanged, |it, _| {
        Ok(it.map.protect(PAGE, PAGE, ProtFlags::PROT_READ)?)
    })?;
    assert_ends(bar()?, Reason::Zapped, |_, _| {
        write_text("/dev/vendor", "zap")
    })
}

#[guest_test(without_peer_rxe)]
fn ends_with_its_device() -> Result<()> {
    let spare = |kind| Memory::on(kind, SPARE, 0, LENGTH);
    assert_ends(spare(Kind::Sysfs)?, Reason::DriverBound, |_, _| {
        pci::Binding::new(SPARE, "pci-stub")
    })?;
    assert_ends(spare(Kind::Uio)?, Reason::DriverUnbound, |_, _| {
        pci::unbind(SPARE)
    })?;
    let vfio = Memory::on(Kind::Vfio, HOTPLUG, 0, LENGTH)?;
    assert_ends(vfio, Reason::Zapped, |it, _| reset_vfio(&it.file))
}
