// SPDX-License-Identifier: MIT OR Apache-2.0

//! Exporting whatever is mapped at an address, with the rights of that mapping and no more.

use crate::edu::{Driver, Importer};
use crate::support::cli::{self, Names};
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags};
use nix::sys::stat::fstat;
use peermem::sys::{PEERMEM_MISSING_KERNEL, PEERMEM_MISSING_PARAMETER};
use peermem::{Cause, Control, Options, Reason, Region, Rights, State};
use peermem_harness::device::{BAR, NVME, SPARE};
use peermem_harness::{Means, guest_test, has};

const LENGTH: usize = 8 * PAGE;

#[guest_test(without_peer_rxe)]
fn region_is_exported_across_split_mappings() -> Result<()> {
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let bytes = memory.fill(1)?;
    memory.map.advise(3 * PAGE, PAGE, libc::MADV_DONTFORK)?;
    let export = memory.map.export(2 * PAGE + 7, 2 * PAGE)?;
    assert_eq!((export.offset, export.id), (7, Some(memory.region().id())));
    assert_eq!(export.rights, Rights::READ | Rights::WRITE);
    assert_eq!(fstat(&export.dmabuf)?.st_size, 3 * PAGE as i64);
    let map = Mmap::shared(&export.dmabuf, 0, 3 * PAGE)?;
    assert_bytes(&map.read(0, 3 * PAGE), &bytes[2 * PAGE..5 * PAGE]);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn range_must_be_one_piece_of_one_memory() -> Result<()> {
    let (one, other) = (
        Memory::new(Kind::Host, LENGTH)?,
        Memory::new(Kind::Host, LENGTH)?,
    );
    let map = Mmap::anonymous(6 * PAGE)?;
    map.overlay(PAGE, &one.file, 0, PAGE)?;
    map.overlay(2 * PAGE, &one.file, 0, PAGE)?;
    map.overlay(3 * PAGE, &other.file, PAGE as u64, PAGE)?;
    map.unmap(4 * PAGE, PAGE)?;
    for first in 0..3 {
        let refusal = refused(
            map.export(first * PAGE, 2 * PAGE),
            Errno::EMEDIUMTYPE,
            Cause::MixedMemory,
        );
        assert_eq!(refusal.asked, map.address((first + 1) * PAGE));
    }
    refused(map.export(0, PAGE), Errno::EMEDIUMTYPE, Cause::HostMemory);
    refused(
        map.export(3 * PAGE, PAGE + 1),
        Errno::EFAULT,
        Cause::Unmapped,
    );
    refused(map.export(PAGE, 0), Errno::EINVAL, Cause::ZeroLength);
    refused(
        map.export(PAGE, usize::MAX),
        Errno::EOVERFLOW,
        Cause::Overflow,
    );
    Ok(())
}

fn mapping_without_a_right_gives_none(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, LENGTH)?;
    memory.map.protect(PAGE, PAGE, ProtFlags::PROT_READ)?;
    let refusal = refused(
        memory.map.export(0, 2 * PAGE),
        Errno::EOPNOTSUPP,
        Cause::ExportReadOnly,
    );
    assert_eq!(refusal.asked, u64::from(PEERMEM_MISSING_PARAMETER));
    memory.map.protect(PAGE, PAGE, ProtFlags::PROT_NONE)?;
    refused(
        memory.map.export(0, 2 * PAGE),
        Errno::EACCES,
        Cause::Unreadable,
    );
    memory.map.export(0, PAGE)?;
    Ok(())
}
for_kinds!(mapping_without_a_right_gives_none: Host, Sysfs; without_peer_rxe);

#[guest_test(without_peer_rxe)]
fn user_without_the_control_device_has_it() -> Result<()> {
    let lent = Memory::create(Kind::Host, PAGE, Options::default())?;
    let map = Mmap::shared(&lent, 0, PAGE)?;
    as_user(OUTSIDER, || Ok(map.export(0, PAGE).map(drop)?))?;
    drop(lent);
    as_user(OUTSIDER, || {
        assert_eq!(
            map.export(0, PAGE).expect_err("it has no file").errno(),
            libc::EACCES
        );
        Ok(())
    })?;

    let _names = Names;
    cli::text("create cam --host 1M --group outsider")?;
    as_user(OUTSIDER, || {
        let map = Mmap::shared(Region::open("cam")?, 0, PAGE)?;
        Ok(map.export(0, PAGE).map(drop)?)
    })
}

#[guest_test(needs = [CmaHeap], without_peer_rxe)]
fn whole_writable_mapping_gives_its_dmabuf_back() -> Result<()> {
    let heap = Memory::new(Kind::CmaHeap, LENGTH)?;
    heap.map.advise(PAGE, PAGE, libc::MADV_DONTFORK)?;
    let export = heap.map.export(3 * PAGE + 1, 2)?;
    assert_eq!((export.offset, export.id), (3 * PAGE as u64 + 1, None));
    assert_eq!(fstat(&export.dmabuf)?.st_ino, fstat(&heap.file)?.st_ino);

    let read_only = Mmap::new(
        &heap.file,
        0,
        LENGTH,
        ProtFlags::PROT_READ,
        MapFlags::MAP_SHARED,
    )?;
    let head = Mmap::shared(&heap.file, 0, LENGTH - PAGE)?;
    let tail = Mmap::shared(&heap.file, PAGE as u64, LENGTH - PAGE)?;
    let twice = Mmap::shared(&heap.file, 0, LENGTH)?;
    twice.overlay(PAGE, &heap.file, 0, PAGE)?;
    for map in [read_only, head, tail, twice] {
        let refusal = refused(map.export(0, PAGE), Errno::EACCES, Cause::PartialDmaBuf);
        assert_eq!(refusal.limit, LENGTH as u64);
    }
    let _off = Parameter::set("adopt_ram", "N")?;
    refused(heap.map.export(0, PAGE), Errno::EPERM, Cause::AdoptRamOff);
    Ok(())
}

fn export_of_a_bar_lives_like_a_borrowed_region(kind: Kind) -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::on(kind, SPARE, 0, LENGTH)?;
    let export = memory.map.export(0, LENGTH)?;
    assert_eq!(
        Mmap::shared(&export.dmabuf, 0, PAGE).err(),
        Some(Errno::ENODEV)
    );
    let mr = driver
        .edu()
        .import(Importer::Dynamic, &export.dmabuf, 0, LENGTH)?;
    memory.map.unmap(0, LENGTH)?;
    mr.assert_reaches(kind, &memory, PAGE - 1)?;

    let mut at_the_end = Vec::new();
    mr.assert_cut_off_by(|| {
        match kind {
            Kind::Uio => pci::unbind(SPARE)?,
            _ => drop(pci::Binding::new(SPARE, "pci-stub")?),
        }
        mr.assert_revoked();
        at_the_end = memory.fill(1)?;
        Ok(())
    })?;
    assert_bytes(&memory.contents()?, &at_the_end);
    let listed = Control::open()?
        .regions()?
        .into_iter()
        .find(|info| Some(info.id) == export.id);
    assert_eq!(listed.context("it is not listed")?.state, State::Revoked);
    Ok(())
}
for_kinds!(export_of_a_bar_lives_like_a_borrowed_region: Sysfs, Uio; without_peer_rxe);

#[guest_test(without_peer_rxe)]
fn adoption_guards_apply() -> Result<()> {
    let registers = Mmap::shared(pci::open(NVME, "resource0")?, 0, 16 * KIB)?;
    refused(registers.export(0, 16 * KIB), Errno::EACCES, Cause::Msix);

    let vendor = Memory::new(Kind::VendorBar, PAGE)?;
    let refusal = refused(
        vendor.map.export(0, PAGE),
        Errno::EOPNOTSUPP,
        Cause::Adopted,
    );
    let kernel = if has(Means::IovaRun) {
        0
    } else {
        PEERMEM_MISSING_KERNEL
    };
    assert_eq!(refusal.asked, u64::from(PEERMEM_MISSING_PARAMETER | kernel));

    let (bar, _off) = (
        Memory::on(Kind::Sysfs, BAR, 0, PAGE)?,
        Parameter::set("adopt_bars", "N")?,
    );
    refused(bar.map.export(0, PAGE), Errno::EPERM, Cause::AdoptBarsOff);
    Ok(())
}

/// Whoever has adopted a range relies on its handle and its state.
#[guest_test(without_peer_rxe)]
fn export_of_an_adopted_range_ends_with_it() -> Result<()> {
    let driver = Driver::load()?;
    for reason in [Reason::Requested, Reason::Unmapped] {
        let memory = Memory::new(Kind::Sysfs, LENGTH)?;
        let adopted = memory.map.adopt(PAGE, 2 * PAGE)?;
        refused(
            memory.map.export(0, 2 * PAGE),
            Errno::EMEDIUMTYPE,
            Cause::MixedMemory,
        );
        let export = memory.map.export(PAGE, PAGE)?;
        assert_eq!(export.id, Some(adopted.id()));
        let mr = driver
            .edu()
            .import(Importer::Dynamic, &export.dmabuf, 0, PAGE)?;

        let mut at_the_end = Vec::new();
        mr.assert_cut_off_by(|| {
            if reason == Reason::Requested {
                adopted.revoke()?;
                assert_revoked(&adopted, reason)?;
            } else {
                memory.map.unmap(0, LENGTH)?;
                assert!(!adopted.is_live());
                assert_revoked_soon(&adopted, reason)?;
            }
            mr.assert_revoked();
            at_the_end = memory.fill(1)?;
            Ok(())
        })?;
        assert_bytes(&memory.contents()?, &at_the_end);
    }
    Ok(())
}
