// SPDX-License-Identifier: MIT OR Apache-2.0

//! Devices that do not see the CPU's caches. QEMU has none, so the kernel's trace is the evidence.

mod views;

use crate::cards::Card;
use crate::edu::{Driver, EduMr, Importer, assert_refused};
use crate::support::cli::assert_says;
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno::*;
use peermem::{Cause, Options, Region, Rights, sys};
use peermem_harness::device::EDU;
use peermem_harness::guest_test;
use std::ops::Range;

const LENGTH: usize = 4 * PAGE;

#[derive(Clone, Debug, PartialEq)]
enum Handover {
    /// These offsets are written back.
    ForDevice(Range<usize>),
    /// These are discarded.
    ForCpu(Range<usize>),
}
use Handover::*;

/// How the CPU gets each of these ranges back.
fn to_cpu<const N: usize>(ranges: [Range<usize>; N]) -> Vec<Handover> {
    let both = |range: Range<usize>| [ForDevice(range.clone()), ForCpu(range)];
    ranges.into_iter().flat_map(both).collect()
}

/// What the DMA API has been asked to maintain.
struct Syncs(Vec<String>);

impl Syncs {
    fn during<T>(work: impl FnOnce() -> T) -> Result<(T, Self)> {
        let trace = Trace::start("dma:dma_sync_single_for_device dma:dma_sync_single_for_cpu")?;
        let result = work();
        let mut events = trace.events()?;
        events.retain(|event| event.contains(": peermem "));
        Ok((result, Self(events)))
    }

    /// As offsets from a physical address.
    fn from(&self, start: u64) -> Result<Vec<Handover>> {
        let parse = |event: &String| {
            let field = |name| event.split(' ').find_map(|word| word.strip_prefix(name));
            let address = u64::from_str_radix(field("dma_addr=")?, 16).ok()?;
            let offset = address.checked_sub(start)? as usize;
            let range = offset..offset + field("size=")?.parse::<usize>().ok()?;
            match (event.split(':').next()?, field("dir=")?) {
                ("dma_sync_single_for_device", "TO_DEVICE") => Some(ForDevice(range)),
                ("dma_sync_single_for_cpu", "FROM_DEVICE") => Some(ForCpu(range)),
                _ => None,
            }
        };
        let events = self.0.iter();
        events
            .map(|event| parse(event).context(event.clone()))
            .collect()
    }
}

/// One run of cached RAM whose users have promised to sync.
struct Buffer {
    region: Region,
    start: u64,
}

impl Buffer {
    fn new(length: usize) -> Result<Self> {
        // The module works in steps that are aligned like this.
        let options = Options::default().will_sync().align(2 * MIB as u64);
        let region = Memory::create(Kind::Cma, length, options)?;
        let start = region.info()?.physical.context("root sees addresses")?;
        Ok(Self { region, start })
    }

    #[track_caller]
    fn expect<T>(&self, expected: &[Handover], work: impl FnOnce() -> T) -> T {
        let (result, syncs) = Syncs::during(work).unwrap();
        assert_eq!(syncs.from(self.start).unwrap(), expected);
        result
    }

    fn import(&self, driver: &Driver) -> Result<EduMr> {
        let length = self.region.length() as usize;
        driver
            .edu()
            .import(Importer::Dynamic, self.region.export()?, 0, length)
    }
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn mapping_hands_the_range_over_and_unmapping_discards_nothing() -> Result<()> {
    let (driver, buffer) = (Driver::load()?, Buffer::new(LENGTH)?);
    let (edu, part) = (driver.edu(), PAGE..3 * PAGE);
    let map = Mmap::shared(&buffer.region, PAGE as u64, 2 * PAGE)?;
    let dmabuf = buffer.region.export_range(PAGE as u64, 2 * PAGE)?;
    let peer = |writable| edu.register_map(Importer::Peer, &map, writable);
    let routes: [&dyn Fn() -> Result<EduMr>; 2] = [&|| peer(true), &|| {
        edu.import(Importer::Dynamic, &dmabuf, 0, 2 * PAGE)
    }];
    let cleaned = [ForDevice(part)];
    for (seed, register) in (0..).zip(routes) {
        let mr = buffer.expect(&cleaned, register)?;
        mr.write(8, &pattern(seed, 100))?;
        buffer.expect(&[], || drop(mr));
        assert_bytes(&map.read(8, 100), &pattern(seed, 100));
    }
    let reader = buffer.expect(&cleaned, || peer(false))?;
    buffer.expect(&[], || drop(reader));
    Ok(())
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn card_gets_the_whole_region_in_steps() -> Result<()> {
    let (card, buffer) = (Card::take(EDU)?, Buffer::new(3 * MIB)?);
    let steps = [0..2 * MIB, 2 * MIB..3 * MIB];
    let cleaned = steps.map(ForDevice);
    let attachment = buffer.expect(&cleaned, || card.attach(&buffer.region))?;
    card.assert_reaches(&buffer.region, &attachment)?;
    let detach = || buffer.region.detach(card.address);
    Ok(buffer.expect(&[], detach)?)
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn read_and_write_sync_by_themselves() -> Result<()> {
    let (driver, buffer) = (Driver::load()?, Buffer::new(LENGTH)?);
    let (region, part, mut found) = (&buffer.region, 70..170, [0; 100]);
    buffer.expect(&[], || region.write_at(70, &pattern(0, 100)))?;
    buffer.expect(&[], || region.read_at(70, &mut found))?;

    let mr = buffer.import(&driver)?;
    mr.write(70, &pattern(1, 100))?;
    // The caches can be stale even after the device has gone.
    drop(mr);
    // A reader discards nothing. It reads past the caches.
    let cleaned = [ForDevice(part.clone())];
    buffer.expect(&cleaned, || region.read_at(70, &mut found))?;
    assert_bytes(&found, &pattern(1, 100));

    let both_ways = [to_cpu([part]), cleaned.into()].concat();
    buffer.expect(&both_ways, || region.write_at(70, &pattern(2, 100)))?;
    assert_bytes(&buffer.import(&driver)?.read(70, 100)?, &pattern(2, 100));
    Ok(())
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn ranged_sync_covers_just_its_bytes() -> Result<()> {
    let (driver, buffer) = (Driver::load()?, Buffer::new(LENGTH)?);
    let _mr = buffer.import(&driver)?;
    let tail = buffer.region.map_range(PAGE as u64, 2 * PAGE)?;
    let bytes = PAGE + 7..2 * PAGE + 12;
    buffer.expect(&[ForDevice(bytes.clone())], || {
        tail.sync_for_device(7, PAGE + 5)
    })?;
    buffer.expect(&to_cpu([bytes]), || tail.sync_for_cpu(7, PAGE + 5))?;
    let (ring, wrapped) = (buffer.region.map_ring()?, [LENGTH - 64..LENGTH, 0..36]);
    buffer.expect(&to_cpu(wrapped), || ring.sync_for_cpu(LENGTH - 64, 100))?;
    let beyond = buffer.expect(&[], || tail.sync_for_cpu(PAGE, PAGE + 1));
    assert_eq!(beyond.unwrap_err().errno(), libc::ERANGE);
    Ok(())
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn dmabuf_sync_follows_its_direction() -> Result<()> {
    let (driver, buffer) = (Driver::load()?, Buffer::new(LENGTH)?);
    let (dmabuf, part) = (
        buffer.region.export_range(PAGE as u64, PAGE)?,
        PAGE..2 * PAGE,
    );
    buffer.expect(&[], || dmabuf_sync(&dmabuf, SYNC_START))?;
    let _mr = buffer.import(&driver)?;
    for (flags, expected) in [
        (SYNC_READ, to_cpu([part.clone()])),
        (SYNC_START, to_cpu([part.clone()])),
        (SYNC_WRITE, vec![]),
        (SYNC_READ | SYNC_ENDS, vec![]),
        (SYNC_WRITE | SYNC_ENDS, vec![ForDevice(part.clone())]),
        (SYNC_END, vec![ForDevice(part)]),
    ] {
        buffer.expect(&expected, || dmabuf_sync(&dmabuf, flags))?;
    }
    Ok(())
}

/// Past the library's own checks.
fn raw_sync(region: &Region, target: u32) -> peermem::Result<sys::peermem_sync> {
    let call = sys::peermem_sync {
        length: PAGE as u64,
        target,
        ..Default::default()
    };
    sys::call(region, sys::PEERMEM_SYNC, call, "sync")
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn only_a_writer_of_a_live_region_discards() -> Result<()> {
    let (driver, buffer) = (Driver::load()?, Buffer::new(LENGTH)?);
    let (mr, reader) = (buffer.import(&driver)?, buffer.region.lend(Rights::READ)?);
    let (mapping, dmabuf) = (buffer.region.map()?, buffer.region.export()?);
    let read_only = {
        let _iommu = Parameter::set("iommu_revoke", "Y")?;
        reader.export()?
    };
    buffer.expect(&[ForDevice(0..PAGE)], || {
        raw_sync(&reader, sys::PEERMEM_SYNC_FOR_DEVICE)
    })?;
    buffer.expect(&[], || {
        refused(
            raw_sync(&reader, sys::PEERMEM_SYNC_FOR_CPU),
            EACCES,
            Cause::NoRight,
        );
        assert_eq!(dmabuf_sync(&read_only, SYNC_READ), Err(EACCES));

        buffer.region.revoke()?;
        mr.assert_revoked();
        refused(mapping.sync_for_cpu(0, PAGE), EKEYREVOKED, Cause::Revoked);
        refused(
            raw_sync(&buffer.region, sys::PEERMEM_SYNC_FOR_CPU),
            EKEYREVOKED,
            Cause::Revoked,
        );
        assert_eq!(dmabuf_sync(&dmabuf, SYNC_READ), Err(ENODEV));
        drop(mr);
        Ok(())
    })
}

#[guest_test(machines = [Standard, NonCoherent], kernels = [Distro], needs = [Cma])]
fn sync_is_free_while_all_devices_are_coherent() -> Result<()> {
    let (driver, buffer) = (Driver::load()?, Buffer::new(LENGTH)?);
    let mapping = buffer.region.map()?;
    let calls = || {
        let both = || {
            mapping
                .sync_for_device(0, 9)
                .and(mapping.sync_for_cpu(0, 9))
        };
        let (result, calls) = system_calls(both)?;
        anyhow::Ok(result.map(|()| calls.len())?)
    };
    assert_eq!(calls()?, 0);
    let mr = buffer.import(&driver)?;
    let is_coherent = peermem_harness::profile() == peermem_harness::Profile::Standard;
    assert_eq!(calls()?, if is_coherent { 0 } else { 2 });
    drop(mr);
    assert_eq!(calls()?, if is_coherent { 0 } else { 2 });
    Ok(())
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn cached_memory_is_refused_without_the_promise() -> Result<()> {
    let driver = Driver::load()?;
    for kind in [Kind::Cma, Kind::Host] {
        let memory = Memory::new(kind, LENGTH)?;
        for route in [peermem::Route::Peer, peermem::Route::DmaBuf] {
            let result = driver.edu().register(route, &memory);
            let refusal = assert_refused(result, EHOSTUNREACH, Cause::NotCoherent);
            assert_says(refusal, &["--will-sync", "--cache"]);
        }
    }
    let bar = Memory::new(Kind::Bar, LENGTH)?;
    let (mr, syncs) = Syncs::during(|| driver.edu().register(peermem::Route::Peer, &bar))?;
    assert_eq!(syncs.from(0)?, []);
    mr?.assert_reaches(Kind::Bar, &bar, 100)
}
