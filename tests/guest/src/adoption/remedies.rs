// SPDX-License-Identifier: MIT OR Apache-2.0

//! Refusals of a mapping, each followed by what its message says to do.

use super::LENGTH;
use crate::support::cli::assert_says;
use crate::support::pci::{Binding, Removal};
use crate::support::*;
use anyhow::Result;
use libc::O_SYNC;
use nix::errno::Errno::EMEDIUMTYPE;
use nix::sys::mman::{MapFlags, ProtFlags};
use peermem::{Cause, Control, Source};
use peermem_harness::device::SPARE;
use peermem_harness::{Means, guest_test, has};
use peermem_verbs::{Access, Status};
use std::fs::File;

#[track_caller]
fn assert_refused(nic: &Nic, map: &Mmap, cause: Cause, remedy: &str) -> Result<()> {
    let refusal = nic.refusal(map, Access::READ_WRITE)?;
    assert_eq!(refusal.cause, cause, "{refusal}");
    assert_says(refusal.remedy().unwrap_or_default(), &[remedy]);
    Ok(())
}

fn assert_works(nic: &Nic, map: &Mmap, length: usize) -> Result<()> {
    let (mr, bytes) = (
        nic.register_range(map, 0, length, Access::READ_WRITE)?,
        pattern(fastrand::u64(..), length),
    );
    nic.write(mr.remote(0), &bytes)?;
    assert_bytes(&map.read(0, length), &bytes);
    Ok(())
}

#[guest_test]
fn mappings_with_the_wrong_flags_or_bounds() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, LENGTH)?);
    let map = |protection, flags| Mmap::new(&memory.file, 0, LENGTH, protection, flags);
    let both = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    assert_refused(
        &nic,
        &map(ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE)?,
        Cause::PrivateMapping,
        "MAP_SHARED",
    )?;
    assert_refused(
        &nic,
        &map(ProtFlags::PROT_NONE, MapFlags::MAP_SHARED)?,
        Cause::Unreadable,
        "PROT_READ",
    )?;
    let read_only = map(ProtFlags::PROT_READ, MapFlags::MAP_SHARED)?;
    assert_refused(&nic, &read_only, Cause::ReadOnly, "leave out write")?;
    let mr = nic.register(&read_only, Access::REMOTE_READ)?;
    assert_bytes(&nic.read(mr.remote(0), LENGTH)?, &read_only.read(0, LENGTH));

    let shared = map(both, MapFlags::MAP_SHARED)?;
    shared.overlay(2 * PAGE, pci::open(SPARE, "resource2")?, 0, PAGE)?;
    shared.unmap(3 * PAGE, PAGE)?;
    assert_refused(&nic, &shared, Cause::Unmapped, "end the range there")?;
    assert_works(&nic, &shared, 3 * PAGE)?;
    assert_says(
        shared.adopt(0, 3 * PAGE).unwrap_err(),
        &["each part by itself"],
    );
    let parts = (shared.adopt(0, 2 * PAGE)?, shared.adopt(2 * PAGE, PAGE)?);
    assert_says(shared.adopt(0, PAGE).unwrap_err(), &["close it first"]);
    drop(parts);
    shared.adopt(0, PAGE)?;

    let short = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .open("/tmp/short")?;
    short.set_len(PAGE as u64)?;
    let past_the_end = Mmap::shared(short, 0, LENGTH)?;
    assert_refused(&nic, &past_the_end, Cause::PinFailed, "within its file")?;
    assert_works(&nic, &past_the_end, PAGE)
}

#[guest_test]
fn buffer_or_device_that_is_gone() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::VendorPages, LENGTH)?);
    write_text("/dev/vendor", "zap")?;
    assert_refused(&nic, &memory.map, Cause::NoPage, "map it again")?;
    assert_works(
        &nic,
        &Mmap::shared(&memory.file, memory.file_offset, LENGTH)?,
        LENGTH,
    )?;
    drop(memory);

    // Unlike sysfs, /dev/mem does not take its mappings back.
    let physical = || pci::resource(SPARE, pci::MEMORY_BAR).map(|bar| bar.start);
    let stale = Mmap::shared(open_dev_mem(O_SYNC)?, physical()?, LENGTH)?;
    let removal = Removal::new(SPARE)?;
    assert_refused(&nic, &stale, Cause::OrphanMapping, "map the device again")?;
    drop(removal);
    pci::write(SPARE, "enable", "1")?;
    assert_works(
        &nic,
        &Mmap::shared(open_dev_mem(O_SYNC)?, physical()?, LENGTH)?,
        LENGTH,
    )
}

/// A handle must not exist unless its revocation stops every MR, a read-only one too.
#[guest_test]
fn pages_that_the_kernel_pins_get_no_handle() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::VendorPages, LENGTH)?);
    let (bytes, adopted) = (memory.fill(0)?, memory.adopt());
    let mr = nic.register(&memory.map, Access::REMOTE_READ)?;
    assert_bytes(&nic.read(mr.remote(0), LENGTH)?, &bytes);
    let is_ours = Control::open()?.module()?.mrs == 1;
    assert_eq!(is_ours, has(Means::NoIoPins));
    if is_ours {
        adopted?.revoke()?;
        assert_status(nic.read(mr.remote(0), LENGTH), Status::REMOTE_ACCESS);
        return Ok(());
    }
    let refusal = refused(adopted, EMEDIUMTYPE, Cause::PinnablePages);
    assert_says(refusal, &["adopt_ram", "VM_PFNMAP"]);
    assert_works(&nic, &memory.map, LENGTH)?;
    let (file, offset) = Vendor::Buffer.open(0)?;
    assert_live(&*Mmap::shared(file, offset, LENGTH)?.adopt(0, LENGTH)?)
}

#[guest_test]
fn mixed_map_without_vm_io() -> Result<()> {
    let (nic, binding) = (Nic::open()?, Binding::new(SPARE, "vendor_driver")?);
    let map = |way: Vendor| {
        let (file, offset) = way.open(0)?;
        anyhow::Ok(Mmap::shared(file, offset, LENGTH)?)
    };
    // The RDMA core fails these with an errno of its own, and asks no peer client.
    let opaque = map(Vendor::MixedBarWithoutIo)?;
    let refusal = refused(opaque.adopt(0, LENGTH), EMEDIUMTYPE, Cause::OpaqueMapping);
    assert_says(refusal, &["a region of the BAR"]);
    drop(opaque);
    assert_works(&nic, &map(Vendor::MixedBar)?, LENGTH)?;
    drop(binding);
    assert_works(&nic, &Memory::on(Kind::Bar, SPARE, 0, LENGTH)?.map, LENGTH)
}

#[guest_test(kernels = [Distro], machines = [Numa])]
fn ram_that_mem_hides_is_pointed_to_memmap() -> Result<()> {
    let (nic, _adopt_ram) = (Nic::open()?, Parameter::set("adopt_ram", "Y")?);
    let at = |mib: usize| anyhow::Ok(Mmap::shared(open_dev_mem(0)?, (mib * MIB) as u64, LENGTH)?);
    assert_refused(&nic, &at(1992)?, Cause::UnreservedMemory, "memmap=")?;
    let set_aside = at(768)?;
    assert_works(&nic, &set_aside, LENGTH)?;
    assert_eq!(set_aside.adopt(0, LENGTH)?.source(), Source::AdoptedOther);
    Ok(())
}
