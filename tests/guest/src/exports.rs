// SPDX-License-Identifier: MIT OR Apache-2.0

//! Exports of a part of a region, and the library on the dma-buf route.

mod address;
mod rdma_core;

use crate::edu::{Driver, Importer};
use crate::support::cli::assert_says;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Access, Cause, Control, Mr, MrCache, Options, Reason, Request, Route, sys};
use peermem_harness::device::{EDU_NARROW, HUGE, SWITCH_BAR};
use peermem_harness::guest_test;
use peermem_verbs::Remote;

const LENGTH: usize = 16 * PAGE;

/// As a program does that knows only libibverbs.
fn remote_by_its_fields(mr: &Mr) -> Remote {
    // SAFETY: the MR is registered.
    let fields = unsafe { *mr.as_raw() };
    Remote {
        address: fields.addr as u64,
        key: fields.rkey,
    }
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn importer_maps_only_the_part() -> Result<()> {
    let driver = Driver::load()?;
    // All of it would not fit under the importer's mask.
    let memory = Memory::on(Kind::Bar, HUGE, 0, 1024 * MIB)?;
    let (offset, around) = (700 * MIB + PAGE, pattern(1, 3 * PAGE));
    memory.write(offset - PAGE, &around)?;
    let dmabuf = memory.region().export_range(offset as u64, PAGE)?;
    let narrow = driver.on(EDU_NARROW);
    assert!(
        narrow
            .import(Importer::Dynamic, &dmabuf, 0, PAGE + 1)
            .is_err()
    );

    let mr = narrow.import(Importer::Dynamic, &dmabuf, 0, PAGE)?;
    assert_bytes(&mr.read(0, PAGE)?, &around[PAGE..2 * PAGE]);
    // These need not fault: the driver's own buffer can lie next to the MR.
    let address = mr.layout()?.first_address;
    narrow.poke(address - PAGE as u64)?;
    narrow.poke(address + PAGE as u64)?;
    assert_bytes(&memory.read(offset - PAGE, 3 * PAGE)?, &around);
    Ok(())
}

fn mapping_of_a_part_shows_that_part(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, LENGTH)?;
    let bytes = memory.fill(1)?;
    let dmabuf = memory.region().export_range(3 * PAGE as u64, 2 * PAGE)?;
    assert_eq!(
        Mmap::shared(&dmabuf, 0, 3 * PAGE).err(),
        Some(Errno::EINVAL)
    );
    let map = Mmap::shared(&dmabuf, PAGE as u64, PAGE)?;
    assert_bytes(&map.read(0, PAGE), &bytes[4 * PAGE..5 * PAGE]);
    assert!(map.relocate(2 * PAGE).is_err(), "the mapping grew");

    let again = Mmap::shared(map.export(0, PAGE)?.dmabuf, 0, PAGE)?;
    assert_bytes(&again.read(0, PAGE), &bytes[4 * PAGE..5 * PAGE]);
    memory.region().revoke()?;
    map.assert_raises_sigbus();
    again.assert_raises_sigbus();
    Ok(())
}
for_kinds!(mapping_of_a_part_shows_that_part: Bar, Host; without_peer_rxe);

#[guest_test(without_peer_rxe)]
fn bad_parts_are_refused() -> Result<()> {
    let region = Memory::create(Kind::Host, LENGTH, Options::default())?;
    let (page, end) = (PAGE as u64, LENGTH as u64);
    for (offset, length, errno, cause) in [
        (1, page, Errno::EINVAL, Cause::Unaligned),
        (0, page + 1, Errno::EINVAL, Cause::Unaligned),
        (end, 0, Errno::EINVAL, Cause::ZeroLength),
        (end + page, 0, Errno::ERANGE, Cause::PastRegion),
        (end - page, 2 * page, Errno::ERANGE, Cause::PastRegion),
        (page, page.wrapping_neg(), Errno::EOVERFLOW, Cause::Overflow),
    ] {
        let argument = sys::peermem_export {
            offset,
            length,
            ..Default::default()
        };
        refused(
            sys::call(&region, sys::PEERMEM_EXPORT, argument, "export"),
            errno,
            cause,
        );
    }
    refused(region.export_range(0, 0), Errno::EINVAL, Cause::ZeroLength);
    Ok(())
}

#[guest_test(dmabuf_route, seconds = 300, debug_on_demand)]
fn ten_thousand_small_mrs_fit_under_a_32_bit_mask() -> Result<()> {
    const COUNT: usize = 10_000;
    const STRIDE: usize = 209 * PAGE;
    assert_eq!(read_text(SWITCH_BAR.sysfs().join("dma_mask_bits"))?, "32");
    assert_eq!(
        read_text(SWITCH_BAR.sysfs().join("iommu_group/type"))?,
        "DMA"
    );
    let (nic, _importer) = (Nic::open()?, RxeAs::new(SWITCH_BAR)?);
    let memory = Memory::on(Kind::Bar, HUGE, 0, HUGE.size() as usize)?;
    let mapping = memory.region().map()?;
    let register = |index| {
        mapping.register(
            &nic.domain,
            Request::new(Access::READ_WRITE).range(index * STRIDE, PAGE),
        )
    };
    let mrs = (0..COUNT)
        .map(register)
        .collect::<peermem::Result<Vec<_>>>()?;
    assert_eq!(Control::open()?.module()?.mappings, COUNT as u64);

    for (index, mr) in mrs.iter().enumerate() {
        nic.write(remote(mr).at(PAGE - 8), &index.to_ne_bytes())?;
    }
    for index in 0..COUNT {
        assert_eq!(
            memory.map.read(index * STRIDE + PAGE - 8, 8),
            index.to_ne_bytes()
        );
    }
    memory.region().revoke()?;
    assert_eq!(Control::open()?.module()?.mappings, 0);
    nic.assert_dead(remote(&mrs[COUNT - 1]));
    Ok(())
}

fn library_falls_back_on_a_dmabuf(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let (offset, length) = (3 * PAGE - 5, PAGE);
    let cache = MrCache::new(&nic.domain, 4);
    let start = memory.map.as_ptr().wrapping_add(offset);
    let access = Access::READ_WRITE;
    // SAFETY: no reference points into an `Mmap`.
    let by_pointer = unsafe { peermem::register_pointer(&nic.domain, start, length, access) }?;
    let known = match kind.is_region() {
        true => peermem::Memory::clone(&*memory.region().map()?),
        false => memory.adopt()?.memory().clone(),
    };
    cache.add(&known)?;
    let cached = cache.get(
        known.as_ptr().wrapping_add(offset),
        length,
        Access::READ_WRITE,
    )?;

    for mr in [&by_pointer, &cached] {
        assert_eq!(
            (mr.route(), remote_by_its_fields(mr)),
            (Route::DmaBuf, remote(mr))
        );
        let (mut expected, bytes) = (memory.fill(1)?, pattern(mr.rkey().into(), length));
        nic.write(remote(mr), &bytes)?;
        expected[offset..][..length].copy_from_slice(&bytes);
        assert_bytes(&memory.contents()?, &expected);
    }
    known.handle().revoke()?;
    assert!(!cached.is_live());
    nic.assert_dead(remote(&cached));
    Ok(())
}
for_kinds!(library_falls_back_on_a_dmabuf: Bar, Cma, Host, Sysfs, Uio; dmabuf_route);

#[guest_test(dmabuf_route)]
fn memory_windows_are_refused_by_name() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let access = Access::READ_WRITE | Access::MW_BIND;
    let error = memory
        .region()
        .map()?
        .register(&nic.domain, access)
        .expect_err("it was registered");
    assert_eq!(error.errno(), libc::EINVAL);
    assert_says(
        error,
        &["no memory windows on a dma-buf", "IBV_ACCESS_MW_BIND"],
    );
    Ok(())
}

#[guest_test(dmabuf_route)]
fn cache_can_ask_for_pinned_exports() -> Result<()> {
    let (nic, _pins) = (Nic::open()?, rxe_pins()?);
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let mapping = memory.region().map()?;
    let get = |cache: &MrCache| {
        cache.add(&mapping)?;
        cache.get(mapping.as_ptr(), LENGTH, Access::READ_WRITE)
    };
    let plain = get(&MrCache::new(&nic.domain, 1));
    let refusal = refused(plain, Errno::EOPNOTSUPP, Cause::ImporterNotRevocable);
    assert_says(
        refusal,
        &["iommu_revoke is off", "no IOMMU translates", "as pinned"],
    );

    let cache = MrCache::new(&nic.domain, 1).pinned();
    nic.assert_reaches(remote(&*get(&cache)?), &memory)?;
    refused(memory.region().revoke(), Errno::EBUSY, Cause::Pinned);
    assert!(cache.remove(&mapping));
    memory.region().revoke()?;
    assert_revoked(memory.region(), Reason::Requested)
}

#[guest_test(dmabuf_route, machines = [NoP2p], kernels = [Distro])]
fn soft_roce_is_judged_like_any_nic() -> Result<()> {
    let (nic, bar) = (Nic::open()?, Memory::new(Kind::Bar, PAGE)?);
    let result = bar
        .region()
        .map()?
        .register(&nic.domain, Access::READ_WRITE);
    refused(result, Errno::EHOSTUNREACH, Cause::Topology);
    Ok(())
}
