// SPDX-License-Identifier: MIT OR Apache-2.0

//! An adopted range follows its mapping: what revokes it, and what must not.

use crate::support::*;
use anyhow::Result;
use nix::sys::mman::ProtFlags;
use peermem::{Handle, Reason};
use peermem_harness::{Means, Series, guest_test, has, series};
use peermem_verbs::{Access, Remote};
use std::os::unix::process::CommandExt;
use std::process::Command;

const LENGTH: usize = 8 * PAGE;

/// Under traffic, and for each way of adopting that `kind` has, `change` must revoke before it returns.
fn assert_revokes<T>(
    kind: Kind,
    reason: Reason,
    change: impl Fn(&Memory) -> Result<T>,
) -> Result<()> {
    let nic = Nic::open()?;
    let adoptions: &[Adoption] = match kind {
        Kind::VendorPages if !has(Means::NoIoPins) => &[Adoption::ByRegistration],
        _ => &Adoption::BOTH,
    };
    for &adoption in adoptions {
        println!("{kind:?}, {adoption:?}");
        let memory = Memory::new(kind, LENGTH)?;
        let in_use = InUse::start(&nic, &memory, adoption)?;
        let _result = change(&memory)?;
        in_use.assert_revoked(reason)?;
    }
    Ok(())
}

fn munmap(kind: Kind) -> Result<()> {
    assert_revokes(kind, Reason::Unmapped, |memory| {
        Ok(memory.map.unmap(0, LENGTH)?)
    })
}
for_kinds!(munmap: Sysfs, VendorBar, CmaHeap, VendorBuffer, VendorPages, Vfio, Uio);

#[guest_test]
fn munmap_of_one_page() -> Result<()> {
    assert_revokes(Kind::Sysfs, Reason::Unmapped, |memory| {
        Ok(memory.map.unmap(5 * PAGE, PAGE)?)
    })
}

#[guest_test]
fn mremap() -> Result<()> {
    assert_revokes(Kind::Sysfs, Reason::Unmapped, |memory| {
        Ok(memory.map.relocate(LENGTH)?)
    })
}

#[guest_test]
fn mprotect() -> Result<()> {
    for protection in [ProtFlags::PROT_READ, ProtFlags::PROT_NONE] {
        assert_revokes(Kind::Sysfs, Reason::ProtectionChanged, |memory| {
            Ok(memory.map.protect(PAGE, PAGE, protection)?)
        })?;
    }
    Ok(())
}

#[guest_test]
fn map_fixed() -> Result<()> {
    assert_revokes(Kind::Sysfs, Reason::Unmapped, |memory| {
        Ok(memory.map.overlay_anonymous(LENGTH - PAGE, PAGE)?)
    })
}

fn drivers_zap(kind: Kind) -> Result<()> {
    assert_revokes(kind, Reason::Zapped, |_| write_text("/dev/vendor", "zap"))
}
for_kinds!(drivers_zap: VendorBar, VendorMixedBar, VendorBuffer, VendorPages);

#[guest_test]
fn registers_again_once_the_driver_supplies_pages() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::VendorBar, LENGTH)?);
    let old = nic.register(&memory.map, Access::READ_WRITE)?;
    write_text("/dev/vendor", "zap")?;
    let new = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(new.remote(0), &memory)?;
    nic.assert_dead(old.remote(0));
    Ok(())
}

/// The child registers in its parent's verbs context, so that the MR outlives it.
#[guest_test]
fn exit_and_exec() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, LENGTH)?);
    for exec in [false, true] {
        let child = Child::spawn(|parent| {
            let adopted = memory.adopt()?;
            let mr = nic.register(&memory.map, Access::READ_WRITE)?;
            parent.send(mr.remote(0))?;
            parent.send_fd(&*adopted)?;
            std::mem::forget(mr);
            parent.wait()?;
            match exec {
                true => Err(Command::new("true").exec().into()),
                false => Ok(()),
            }
        })?;
        let start: Remote = child.channel.receive()?;
        let handle = Handle::from_fd(child.channel.receive_fd()?)?;
        let traffic = Traffic::start(&nic, start, LENGTH)?;
        child.channel.notify()?;
        child.join()?;

        assert_revoked(&handle, Reason::ProcessExited)?;
        let canary = memory.fill(0)?;
        traffic.assert_cut_off()?;
        assert_bytes(&memory.contents()?, &canary);
    }
    Ok(())
}

#[guest_test]
fn harmless_events_leave_it_alone() -> Result<()> {
    let nic = Nic::open()?;
    for adoption in Adoption::BOTH {
        let memory = Memory::new(Kind::Sysfs, LENGTH)?;
        let mut in_use = InUse::start(&nic, &memory, adoption)?;
        let twin = || Mmap::shared(&memory.file, memory.file_offset, LENGTH);
        let events: [(_, &dyn Fn() -> Result<()>); 5] = [
            ("a child's exit", &|| in_child(|| Ok(()))),
            ("munmap of other memory", &|| {
                Ok(Mmap::anonymous(PAGE).map(drop)?)
            }),
            ("munmap of the same bytes elsewhere", &|| {
                Ok(twin().map(drop)?)
            }),
            ("clearing soft-dirty bits", &|| {
                write_text("/proc/self/clear_refs", "4")
            }),
            ("splitting the VMA", &|| {
                Ok(memory.map.advise(PAGE, PAGE, libc::MADV_DONTFORK)?)
            }),
        ];
        for (name, event) in events {
            println!("{name}, {adoption:?}");
            event()?;
            in_use.assert_undisturbed()?;
        }
    }
    Ok(())
}

#[guest_test]
fn neighbouring_pages_of_the_same_mapping_are_not_watched() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, 3 * PAGE)?);
    let mr = nic.register_range(&memory.map, PAGE, PAGE, Access::READ_WRITE)?;
    memory.map.unmap(0, PAGE)?;
    memory.map.protect(2 * PAGE, PAGE, ProtFlags::PROT_NONE)?;
    let bytes = pattern(0, PAGE);
    nic.write(mr.remote(0), &bytes)?;
    assert_bytes(&memory.read(PAGE, PAGE)?, &bytes);
    Ok(())
}

/// Linux announces that it clears the huge page around a cut.
fn split(map: &Mmap, way: usize) -> nix::Result<()> {
    let at = HUGE_PAGE / 2;
    match way {
        0 => map.advise(at, PAGE, libc::MADV_DONTFORK),
        1 => map.protect(at, PAGE, ProtFlags::PROT_READ),
        2 => map.unmap(at, PAGE),
        _ => map.overlay_anonymous(at, PAGE),
    }
}

#[guest_test]
fn split_nearby_keeps_the_mr() -> Result<()> {
    let nic = Nic::open()?;
    for way in 0..4 {
        let memory = Memory::new(Kind::Sysfs, 2 * HUGE_PAGE)?;
        let mr = nic.register_range(&memory.map, 0, PAGE, Access::READ_WRITE)?;
        split(&memory.map, way)?;
        let bytes = pattern(fastrand::u64(..), PAGE);
        nic.write(mr.remote(0), &bytes)?;
        assert_bytes(&memory.read(0, PAGE)?, &bytes);
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn split_nearby_revokes_only_where_it_looks_like_a_zap() -> Result<()> {
    for marked_first in [false, true] {
        let memory = Memory::new(Kind::Sysfs, 2 * HUGE_PAGE)?;
        if marked_first {
            memory.map.advise(0, 2 * HUGE_PAGE, libc::MADV_DONTFORK)?;
        }
        let adopted = memory.map.adopt(0, PAGE)?;
        split(&memory.map, 0)?;
        match series() == Series::Linux6_1 && !marked_first {
            true => assert_revoked(&adopted, Reason::Zapped)?,
            false => assert_live(&adopted)?,
        }
    }
    Ok(())
}

/// Its announcement has the very range of a split's.
#[guest_test(needs = [SmallPages], without_peer_rxe)]
fn zap_of_one_huge_page_revokes() -> Result<()> {
    type Zap<'a> = &'a dyn Fn(&Mmap) -> Result<()>;
    let zaps: [Zap; 2] = [&|_| write_text("/dev/vendor", "zap"), &|map| {
        Ok(map.advise(0, HUGE_PAGE, libc::MADV_DONTNEED)?)
    }];
    for (zap, is_split) in itertools::iproduct!(zaps, [false, true]) {
        let memory = Memory::new(Kind::VendorMixedBar, HUGE_PAGE)?;
        if is_split {
            split(&memory.map, 0)?;
        }
        let adopted = memory.map.adopt(0, PAGE)?;
        zap(&memory.map)?;
        assert_revoked(&adopted, Reason::Zapped)?;
    }
    Ok(())
}

#[guest_test]
fn mr_on_a_region_does_not_depend_on_the_mapping() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Bar, LENGTH)?);
    let mut in_use = InUse::start(&nic, &memory, Adoption::ByRegistration)?;
    memory.map.protect(0, LENGTH, ProtFlags::PROT_NONE)?;
    in_use.assert_undisturbed()?;
    drop(memory.map.relocate(LENGTH)?);
    in_use.assert_undisturbed()
}
