// SPDX-License-Identifier: MIT OR Apache-2.0

//! With `iommu_revoke`, the IOMMU enforces what an importer cannot. A device that does real DMA
//! shows it.

use crate::edu::{Driver, Edu, EduMr, Importer, assert_refused, physical_address, read_physical};
use crate::races::sweep::Sweep;
use crate::support::cli::assert_says;
use crate::support::*;
use anyhow::Result;
use itertools::Itertools;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::ProtFlags;
use peermem::sys::{PEERMEM_MISSING_IOMMU, PEERMEM_MISSING_KERNEL, PEERMEM_MISSING_PATH};
use peermem::{Cause, Control, Options, Reason, Rights};
use peermem_harness::device::{EDU_NARROW, SWITCH_BAR, SWITCH_EDU};
use peermem_harness::{Means, guest_test, has};

const LENGTH: usize = 4 * PAGE;

fn enable() -> Result<(Parameter, Driver)> {
    Ok((Parameter::set("iommu_revoke", "Y")?, Driver::load()?))
}

fn import(edu: Edu, importer: Importer, map: &Mmap) -> Result<EduMr> {
    edu.import(
        importer,
        map.export(0, map.length())?.dmabuf,
        0,
        map.length(),
    )
}

/// Shows that the MR works, which also fills the IOTLB, and that no DMA lands once `end` has returned.
fn assert_cut_by(
    kind: Kind,
    importer: Importer,
    end: impl Fn(&Memory) -> Result<()>,
) -> Result<()> {
    let (_on, driver) = enable()?;
    let memory = Memory::new(kind, LENGTH)?;
    let _adopted = (kind == Kind::Sysfs).then(|| memory.adopt()).transpose()?;
    let mr = import(driver.edu(), importer, &memory.map)?;
    let address = mr.layout()?.first_address;
    let physical = Control::open()?.regions()?[0]
        .physical
        .expect("root sees it");
    driver.edu().poke(address)?;
    assert_eq!(read_physical(physical, 8)?, address.to_ne_bytes());
    memory.write(0, &[0; 8])?;

    end(&memory)?;
    driver.edu().assert_faults(address)?;
    assert_ne!(read_physical(physical, 8)?, address.to_ne_bytes());
    match importer {
        Importer::Pinned => mr.layout().map(drop)?,
        // Where the module cannot tell it from that one, it is told nothing either.
        Importer::Revocable if !has(Means::PinnedRevocable) => mr.layout().map(drop)?,
        _ => wait_until("the importer is told", || Ok(mr.layout().is_err()))?,
    }
    Ok(())
}

fn munmap_cuts(kind: Kind) -> Result<()> {
    let unmap = |memory: &Memory| Ok(memory.map.unmap(PAGE, PAGE)?);
    assert_cut_by(kind, Importer::Dynamic, unmap)?;
    assert_cut_by(kind, Importer::Pinned, unmap)
}
for_kinds!(munmap_cuts: VendorBar, VendorBuffer, Vfio, Sysfs; needs = [IovaRun], machines = [Standard, IommuLazy]);

fn drivers_zap_cuts(kind: Kind) -> Result<()> {
    let zap = |_: &Memory| write_text("/dev/vendor", "zap");
    assert_cut_by(kind, Importer::Revocable, zap)?;
    assert_cut_by(kind, Importer::Pinned, zap)
}
for_kinds!(drivers_zap_cuts: VendorBar, VendorBuffer; needs = [IovaRun]);

fn revoke_cuts_a_nic_that_pins(kind: Kind) -> Result<()> {
    assert_cut_by(kind, Importer::Pinned, |memory| {
        memory.region().revoke()?;
        assert_eq!(ram_bytes()?, 0, "the stale MR keeps no memory");
        assert_revoked(memory.region(), Reason::Requested)
    })
}
for_kinds!(revoke_cuts_a_nic_that_pins: Bar, Host; needs = [IovaRun], machines = [Standard, IommuLazy]);

#[guest_test(needs = [IovaRun, Cma])]
fn cut_gives_cma_back_at_once() -> Result<()> {
    let ((_on, driver), before) = (enable()?, free_cma()?);
    let memory = Memory::new(Kind::Cma, LENGTH)?;
    let stale = import(driver.edu(), Importer::Pinned, &memory.map)?;
    stale.assert_reaches(Kind::Cma, &memory, 100)?;
    let physical = physical_address(&memory)?;
    memory.region().revoke()?;
    assert_eq!(free_cma()?, before);
    let bytes = pattern(fastrand::u64(..), 64);
    stale.write(0, &bytes)?;
    assert_ne!(read_physical(physical, bytes.len())?, bytes);
    Ok(())
}

/// The allocator hands out the highest free range, which is the one that was freed last.
#[guest_test(needs = [IovaRun])]
fn address_is_not_reused_while_a_stale_mr_has_it() -> Result<()> {
    let (_on, driver) = enable()?;
    let edu = driver.on(EDU_NARROW);
    let (old, new) = (
        Memory::new(Kind::Host, 2 * MIB)?,
        Memory::new(Kind::Bar, 2 * MIB)?,
    );
    let stale = import(edu, Importer::Pinned, &old.map)?;
    let address = stale.layout()?.first_address;
    old.region().revoke()?;

    let (canary, next) = (new.fill(1)?, import(edu, Importer::Dynamic, &new.map)?);
    assert!(next.layout()?.first_address.abs_diff(address) >= 2 * MIB as u64);
    stale.write(0, b"late")?;
    assert_bytes(&new.contents()?, &canary);

    drop((stale, next));
    let again = Memory::new(Kind::Host, 2 * MIB)?;
    let reused = import(edu, Importer::Dynamic, &again.map)?
        .layout()?
        .first_address;
    assert!(
        reused.abs_diff(address) < 2 * MIB as u64,
        "the address was never freed"
    );
    Ok(())
}

fn read_only_export_is_read_only(kind: Kind) -> Result<()> {
    let (_on, driver) = enable()?;
    let memory = Memory::new(kind, PAGE)?;
    let bytes = memory.fill(1)?;
    memory.map.protect(0, PAGE, ProtFlags::PROT_READ)?;
    let export = memory.map.export(0, PAGE)?;
    assert_eq!(export.rights, Rights::READ);
    assert_eq!(
        fcntl(&export.dmabuf, FcntlArg::F_GETFL)? & libc::O_ACCMODE,
        libc::O_RDONLY
    );
    assert_eq!(
        Mmap::shared(&export.dmabuf, 0, PAGE).err(),
        Some(Errno::EACCES)
    );

    let mr = driver
        .edu()
        .import(Importer::Dynamic, &export.dmabuf, 0, PAGE)?;
    // First, as QEMU drops a write that hits a read-only entry of its IOTLB without a fault.
    driver.edu().assert_faults(mr.layout()?.first_address)?;
    assert_bytes(&mr.read(0, PAGE)?, &bytes);
    mr.write(0, b"blocked")?;
    assert_bytes(&memory.contents()?, &bytes);
    Ok(())
}
for_kinds!(read_only_export_is_read_only: Bar, Host, Sysfs; without_peer_rxe);

/// A read-only export and a NIC that pins must be refused, with the name of what is `missing`.
fn assert_all_refused(edu: Edu, region: &Memory, missing: u32) -> Result<()> {
    let check = |result, cause, missing: u32| {
        let refusal = assert_refused(result, Errno::EOPNOTSUPP, cause);
        assert_eq!(refusal.asked, u64::from(missing), "{refusal}");
    };
    let read_only = region.region().lend(Rights::READ)?.export()?;
    check(
        edu.import(Importer::Dynamic, read_only, 0, PAGE),
        Cause::ExportReadOnly,
        missing,
    );
    let pinning = if has(Means::IovaRun) {
        missing
    } else {
        missing | PEERMEM_MISSING_KERNEL
    };
    check(
        import(edu, Importer::Pinned, &region.map),
        Cause::ImporterNotRevocable,
        pinning,
    );
    Ok(())
}

#[guest_test(machines = [IommuOff, IommuPassthrough], kernels = [Distro], without_peer_rxe)]
fn missing_iommu_is_named() -> Result<()> {
    let (_on, driver) = enable()?;
    assert_all_refused(
        driver.edu(),
        &Memory::new(Kind::Host, PAGE)?,
        PEERMEM_MISSING_IOMMU,
    )?;
    let vendor = Memory::new(Kind::VendorBar, PAGE)?;
    if has(Means::IovaRun) {
        let result = import(driver.edu(), Importer::Dynamic, &vendor.map);
        let refusal = assert_refused(result, Errno::EOPNOTSUPP, Cause::Adopted);
        assert_says(refusal, &["no IOMMU translates", "translating mode"]);
    } else {
        let refusal = refused(
            vendor.map.export(0, PAGE),
            Errno::EOPNOTSUPP,
            Cause::Adopted,
        );
        assert_says(refusal, &["this kernel cannot"]);
    }
    Ok(())
}

#[guest_test(machines = [NoP2p], kernels = [Distro], without_peer_rxe)]
fn nic_on_bus_addresses_counts_as_untranslated() -> Result<()> {
    let (_on, driver) = enable()?;
    let near = Memory::on(Kind::Bar, SWITCH_BAR, 0, PAGE)?;
    assert_all_refused(driver.on(SWITCH_EDU), &near, PEERMEM_MISSING_PATH)
}

#[guest_test(needs = [IovaRun])]
fn adopted_range_is_neither_mapped_nor_pinned() -> Result<()> {
    let _on = Parameter::set("iommu_revoke", "Y")?;
    let memory = Memory::new(Kind::VendorBuffer, LENGTH)?;
    let adopted = memory.map.adopt_with(0, LENGTH, Options::default())?;
    assert_eq!(
        Mmap::shared(adopted.export_range(0, PAGE)?, 0, PAGE).err(),
        Some(Errno::ENODEV)
    );
    refused(
        adopted.export_range_pinned(0, PAGE),
        Errno::EOPNOTSUPP,
        Cause::Adopted,
    );
    Ok(())
}

#[guest_test(needs = [IovaRun])]
fn munmap_while_importing() -> Result<()> {
    let (_on, driver) = enable()?;
    let memory = Memory::new(Kind::VendorBar, PAGE)?;
    let canary = memory.fill(1)?;
    let sweep = Sweep::across_a_registration(&Nic::open()?, Kind::Sysfs, PAGE)?;
    sweep.expect([false, true], |delays| {
        let map = Mmap::shared(&memory.file, memory.file_offset, PAGE)?;
        let dmabuf = map.export(0, PAGE)?.dmabuf;
        let import = || driver.edu().import(Importer::Pinned, &dmabuf, 0, PAGE);
        let (mr, unmapped) = delays.race(import, || map.unmap(0, PAGE));
        unmapped?;
        if let Ok(mr) = &mr {
            mr.write(0, b"late")?;
            assert_bytes(&memory.contents()?, &canary);
        }
        Ok(mr.is_ok())
    })
}

#[guest_test(needs = [IovaRun])]
fn every_order_of_letting_go_is_safe() -> Result<()> {
    let (_on, driver) = enable()?;
    let memory = Memory::new(Kind::VendorBuffer, PAGE)?;
    for importer in [Importer::Dynamic, Importer::Revocable, Importer::Pinned] {
        for order in (0..4).permutations(4) {
            let map = Mmap::shared(&memory.file, memory.file_offset, PAGE)?;
            let adopted = map.adopt(0, PAGE)?;
            let dmabuf = adopted.export_range(0, PAGE)?;
            let mr = driver.edu().import(importer, &dmabuf, 0, PAGE)?;
            let mut holders: [Option<Box<dyn std::any::Any>>; 4] = [
                Some(Box::new(map)),
                Some(Box::new(adopted)),
                Some(Box::new(dmabuf)),
                Some(Box::new(mr)),
            ];
            order.into_iter().for_each(|step| holders[step] = None);
            wait_until_idle()?;
        }
    }
    Ok(())
}
