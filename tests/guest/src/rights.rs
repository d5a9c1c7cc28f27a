// SPDX-License-Identifier: MIT OR Apache-2.0

//! Nobody gets more than a region, a handle or a mapping grants.

use crate::rxe::change_access;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags};
use nix::sys::signal::Signal;
use peermem::{Cause, Options, Region, Rights, sys};
use peermem_harness::device::BAR;
use peermem_harness::{guest_test, host};
use peermem_verbs::{Access, Status};
use std::fs::File;
use std::os::fd::AsFd;

const LENGTH: usize = 2 * PAGE;
const WRITABLE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

fn map_as(file: impl AsFd, offset: u64, protection: ProtFlags) -> nix::Result<Mmap> {
    Mmap::new(file, offset, LENGTH, protection, MapFlags::MAP_SHARED)
}

/// Checks that the NIC can read `map`, which holds `bytes`, and can in no way write to it.
fn assert_nic_only_reads(map: &Mmap, bytes: &[u8]) -> Result<()> {
    let nic = Nic::open()?;
    let writes = [
        Access::LOCAL_WRITE,
        Access::READ_WRITE,
        Access::ALL,
        Access::WINDOW_BIND,
    ];
    for access in writes {
        assert_eq!(
            nic.refusal(map, access)?.cause,
            Cause::ReadOnly,
            "{access:?}"
        );
    }
    let mr = nic.register(map, Access::REMOTE_READ)?;
    assert_bytes(&nic.read(mr.remote(0), LENGTH)?, bytes);
    assert_bytes(&nic.send(mr.local(0, LENGTH))?, bytes);
    for access in writes {
        assert!(change_access(&mr, access).is_err(), "rereg gave {access:?}");
    }
    assert_status(nic.write(mr.remote(0), b"no"), Status::REMOTE_ACCESS);
    assert_status(nic.fetch_add(mr.remote(0), 1), Status::REMOTE_ACCESS);
    assert!(nic.receive(mr.local(0, LENGTH), b"no").is_err());
    assert_bytes(&map.read(0, LENGTH), bytes);
    Ok(())
}

fn assert_handle_only_reads(region: &Region, bytes: &[u8]) -> Result<()> {
    assert_eq!(map_as(region, 0, WRITABLE).err(), Some(Errno::EACCES));
    let map = map_as(region, 0, ProtFlags::PROT_READ)?;
    assert_eq!(map.protect(0, LENGTH, WRITABLE), Err(Errno::EACCES));
    assert_eq!(map.store_signal(0), Some(Signal::SIGSEGV));
    refused(
        region.lend(Rights::READ | Rights::WRITE),
        Errno::EACCES,
        Cause::NoRight,
    );
    assert_nic_only_reads(&map, bytes)
}

fn read_only_region(kind: Kind) -> Result<()> {
    let bytes = Memory::new(kind, LENGTH)?.fill(0)?;
    let bytes = if kind.is_bar() {
        bytes
    } else {
        vec![0; LENGTH]
    };
    let region = Memory::create(kind, LENGTH, Options::default().read_only())?;
    assert_eq!(region.info()?.rights, Rights::READ | Rights::REVOKE);
    refused(region.export(), Errno::EOPNOTSUPP, Cause::ExportReadOnly);
    assert_handle_only_reads(&region, &bytes)
}
for_kinds!(read_only_region: Bar, Cma, Host);

#[guest_test]
fn region_lent_for_reading() -> Result<()> {
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let lent = memory.region().lend(Rights::READ)?;
    assert_handle_only_reads(&lent, &memory.fill(0)?)?;
    refused(lent.revoke(), Errno::EACCES, Cause::NoRight);
    assert_live(memory.region())
}

fn read_only_mapping(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, LENGTH)?;
    let map = map_as(&memory.file, memory.file_offset, ProtFlags::PROT_READ)?;
    assert_nic_only_reads(&map, &memory.fill(0)?)
}
for_kinds!(read_only_mapping: Cma, Host, Sysfs, CmaHeap, VendorBuffer, VendorPages, Vfio);

#[guest_test]
fn range_adopted_for_reading() -> Result<()> {
    let memory = Memory::new(Kind::Sysfs, LENGTH)?;
    let options = Options::default().read_only();
    let adopted = memory.map.adopt_with(0, LENGTH, options)?;
    assert_eq!(adopted.info()?.rights, Rights::READ | Rights::REVOKE);
    assert_nic_only_reads(&memory.map, &memory.fill(0)?)
}

#[guest_test]
fn adopting_a_read_only_mapping_gives_no_write_right() -> Result<()> {
    let map = map_as(
        File::open(BAR.sysfs().join("resource2"))?,
        0,
        ProtFlags::PROT_READ,
    )?;
    let adopted = map.adopt(0, LENGTH)?;
    assert_eq!(adopted.info()?.rights, Rights::READ | Rights::REVOKE);
    let bytes = pattern(0, LENGTH);
    host::write(BAR, 0, &bytes)?;
    assert_nic_only_reads(&map, &bytes)
}

/// The mapping would allow the write, but the registration never asked it.
fn rereg_cannot_add_write(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let bytes = memory.fill(0)?;
    let mr = nic.register(&memory.map, Access::REMOTE_READ)?;
    assert!(change_access(&mr, Access::READ_WRITE).is_err());
    assert_status(nic.write(mr.remote(0), b"no"), Status::REMOTE_ACCESS);
    assert_bytes(&memory.contents()?, &bytes);

    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    change_access(&mr, Access::REMOTE_READ)?;
    assert_status(nic.write(mr.remote(0), b"no"), Status::REMOTE_ACCESS);
    assert_bytes(&nic.read(mr.remote(0), LENGTH)?, &bytes);
    Ok(())
}
for_kinds!(rereg_cannot_add_write: Bar, Sysfs);

fn one_protected_page_spoils_the_range(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 3 * PAGE)?);
    memory.fill(0)?;
    for (protection, access, cause) in [
        (ProtFlags::PROT_READ, Access::READ_WRITE, Cause::ReadOnly),
        (ProtFlags::PROT_NONE, Access::REMOTE_READ, Cause::Unreadable),
    ] {
        memory.map.protect(PAGE, PAGE, protection)?;
        assert_eq!(nic.refusal(&memory.map, access)?.cause, cause);
    }
    assert_eq!(latest_refusal()?.asked, memory.map.address(PAGE));
    Ok(())
}
for_kinds!(one_protected_page_spoils_the_range: Cma, Host, Sysfs, CmaHeap, VendorBuffer);

#[guest_test]
fn private_mapping_is_refused() -> Result<()> {
    let (nic, file) = (Nic::open()?, pci::open(BAR, "resource2")?);
    let map = Mmap::new(&file, 0, LENGTH, WRITABLE, MapFlags::MAP_PRIVATE)?;
    for access in [Access::REMOTE_READ, Access::READ_WRITE] {
        assert_eq!(nic.refusal(&map, access)?.cause, Cause::PrivateMapping);
    }
    let adopted = map.adopt(0, LENGTH);
    refused(adopted, Errno::EACCES, Cause::PrivateMapping);
    Ok(())
}

#[guest_test]
fn status_page_cannot_be_written() -> Result<()> {
    let region = Memory::create(Kind::Host, PAGE, Options::default())?;
    let offset = sys::PEERMEM_STATUS_OFFSET;
    assert_eq!(
        Mmap::shared(&region, offset, PAGE).err(),
        Some(Errno::EACCES)
    );
    let page = Mmap::new(
        &region,
        offset,
        PAGE,
        ProtFlags::PROT_READ,
        MapFlags::MAP_SHARED,
    )?;
    assert_eq!(page.protect(0, PAGE, WRITABLE), Err(Errno::EACCES));
    assert!(Nic::open()?.register(&page, Access::READ_WRITE).is_err());
    // A live region's status is zero, and nothing else may show on the page.
    assert_bytes(&page.read(0, PAGE), &[0; PAGE]);
    Ok(())
}
