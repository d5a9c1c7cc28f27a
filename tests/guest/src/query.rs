// SPDX-License-Identifier: MIT OR Apache-2.0

//! Asking what an address range is, and whether it can be registered.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::mman::ProtFlags;
use peermem::{Cause, Control, MemoryKind, Query, Rights};
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::guest_test;
use peermem_verbs::Access;

const LENGTH: usize = 2 * PAGE;

/// Asks about all of `map`, and checks the answer against what `ibv_reg_mr` then does.
fn query(map: &Mmap) -> Result<Query> {
    let (nic, answer) = (
        Nic::open()?,
        Control::open()?.query(map.as_ptr(), map.length())?,
    );
    assert_eq!(answer.length, map.length() as u64);
    for (access, right) in [
        (Access::REMOTE_READ, Rights::READ),
        (Access::READ_WRITE, Rights::WRITE),
    ] {
        let promised = answer.refusal.is_none() && answer.rights.contains(right);
        assert_eq!(nic.register(map, access).is_ok(), promised, "{answer:?}");
    }
    Ok(answer)
}

fn obstacle(map: &Mmap) -> Result<Option<Cause>> {
    Ok(query(map)?.refusal.map(|refusal| refusal.cause))
}

#[guest_test]
fn names_each_kind() -> Result<()> {
    for (kind, expected, device) in [
        (Kind::Bar, MemoryKind::Region, Some(BAR)),
        (Kind::Cma, MemoryKind::Region, None),
        (Kind::Host, MemoryKind::Region, None),
        (Kind::Sysfs, MemoryKind::Bar, Some(BAR)),
        (Kind::VendorBar, MemoryKind::Bar, Some(SPARE)),
        (Kind::VendorBuffer, MemoryKind::Driver, None),
        (Kind::CmaHeap, MemoryKind::Driver, None),
    ] {
        if !kind.is_available() {
            continue;
        }
        let memory = Memory::new(kind, LENGTH)?;
        let answer = query(&memory.map)?;
        assert_eq!(
            (answer.kind, answer.bar),
            (expected, device.map(pci::bar)),
            "{kind:?}"
        );
        assert_eq!(
            (answer.refusal, answer.rights),
            (None, Rights::READ | Rights::WRITE)
        );
        match expected {
            MemoryKind::Region => assert_eq!(answer.id, Some(memory.region().id())),
            _ => {
                let adopted = memory.adopt()?;
                assert_eq!(query(&memory.map)?.id, Some(adopted.id()));
            }
        }
    }
    let ordinary = query(&Mmap::anonymous(LENGTH)?)?;
    assert_eq!((ordinary.kind, ordinary.refusal), (MemoryKind::Host, None));
    assert_eq!(query(&Mmap::unmapped(LENGTH))?.kind, MemoryKind::Unmapped);
    Ok(())
}

#[guest_test]
fn says_why_not() -> Result<()> {
    assert_eq!(obstacle(&Mmap::unmapped(LENGTH))?, Some(Cause::Unmapped));
    let region = Memory::new(Kind::Host, LENGTH)?;
    region.region().revoke()?;
    assert_eq!(obstacle(&region.map)?, Some(Cause::Revoked));

    let (bar, buffer) = (
        Memory::new(Kind::Sysfs, LENGTH)?,
        Memory::new(Kind::VendorBuffer, LENGTH)?,
    );
    let off = (
        Parameter::set("adopt_bars", "N")?,
        Parameter::set("adopt_ram", "N")?,
    );
    assert_eq!(obstacle(&bar.map)?, Some(Cause::AdoptBarsOff));
    assert_eq!(obstacle(&buffer.map)?, Some(Cause::AdoptRamOff));
    drop(off);

    bar.map.protect(0, LENGTH, ProtFlags::PROT_READ)?;
    assert_eq!(query(&bar.map)?.rights, Rights::READ);
    bar.map.protect(0, LENGTH, ProtFlags::PROT_NONE)?;
    assert_eq!(obstacle(&bar.map)?, Some(Cause::Unreadable));
    Ok(())
}

#[guest_test]
fn walks_a_mixed_range() -> Result<()> {
    let (region, bar) = (
        Memory::new(Kind::Host, LENGTH)?,
        Memory::new(Kind::Sysfs, LENGTH)?,
    );
    let (control, map) = (Control::open()?, Mmap::anonymous(5 * LENGTH)?);
    map.overlay(LENGTH, &region.file, 0, LENGTH)?;
    map.overlay(2 * LENGTH, &bar.file, 0, LENGTH)?;
    map.unmap(3 * LENGTH, LENGTH)?;

    let (mut at, end, mut found) = (1, 5 * LENGTH - 2, Vec::new());
    while at < end && found.len() < 10 {
        let answer = control.query(map.as_ptr().wrapping_add(at), end - at)?;
        found.push((answer.kind, answer.length as usize));
        at += answer.length as usize;
    }
    use MemoryKind::*;
    let middle = [Region, Bar, Unmapped].map(|kind| (kind, LENGTH));
    assert_eq!(
        found,
        [&[(Host, LENGTH - 1)], &middle[..], &[(Host, LENGTH - 2)]].concat()
    );

    refused(
        control.query(map.as_ptr(), 0),
        Errno::EINVAL,
        Cause::ZeroLength,
    );
    refused(
        control.query(map.as_ptr(), usize::MAX),
        Errno::EOVERFLOW,
        Cause::Overflow,
    );
    Ok(())
}
