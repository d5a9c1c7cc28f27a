// SPDX-License-Identifier: MIT OR Apache-2.0

//! Making, describing and mapping regions.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags};
use peermem::{
    BarRange, CacheMode, Cause, Control, DeviceMode, Options, Reason, Rights, Source, State,
};
use peermem_harness::device::{BAR, SPARE, SWITCH_BAR};
use peermem_harness::{Means, guest_test, has, host};
use peermem_verbs::Access;

fn describes_itself(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 16 * PAGE)?);
    let _mrs = [(); 2].map(|()| nic.register(&memory.map, Access::READ_WRITE));
    let info = memory.region().info()?;
    let (source, cache) = match kind {
        Kind::Bar => (Source::Bar, CacheMode::Uncached),
        Kind::Cma => (Source::Cma, CacheMode::WriteBack),
        _ => (Source::Host, CacheMode::WriteBack),
    };
    assert_eq!((info.source, info.cache), (source, cache));
    assert_eq!(
        (info.state, info.rights),
        (State::Live, Rights::all() - Rights::PIN)
    );
    assert_eq!((info.length, info.mrs), (16 * PAGE as u64, 2));
    assert!(info.extents == 1 || kind == Kind::Host);
    assert_eq!(info.bar, kind.is_bar().then(|| pci::bar(BAR)));

    let later = Memory::create(kind, PAGE, Options::default())?;
    assert!(later.id() > info.id);
    let listed: Vec<_> = Control::open()?.regions()?.iter().map(|it| it.id).collect();
    assert_eq!(listed, [info.id, later.id()]);
    Ok(())
}
for_kinds!(describes_itself: Bar, Cma, Host);

fn starts_zeroed(kind: Kind) -> Result<()> {
    for seed in 0..4 {
        let memory = Memory::new(kind, MIB + PAGE)?;
        assert_bytes(&memory.contents()?, &vec![0; MIB + PAGE]);
        memory.fill(seed)?;
        // Frees it at once, for the next round to be given.
        memory.region().revoke()?;
    }
    Ok(())
}
for_kinds!(starts_zeroed: Cma, Host; without_peer_rxe);

#[guest_test(needs = [Cma])]
fn cma_is_taken_and_given_back() -> Result<()> {
    let (nic, before) = (Nic::open()?, free_cma()?);
    let memory = Memory::new(Kind::Cma, 8 * MIB)?;
    let _mr = nic.register(&memory.map, Access::READ_WRITE)?;
    assert_eq!(free_cma()?, before - 8 * MIB as u64);
    assert_eq!(Control::open()?.module()?.cma_bytes, 8 * MIB as u64);

    // The handle, the mapping and the MR are tombstones, which hold no memory.
    memory.region().revoke()?;
    wait_until("the CMA is free", || Ok(free_cma()? == before))
}

fn maps_from_an_offset_but_not_past_the_end(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 4 * PAGE)?);
    let mut expected = memory.fill(0)?;
    let tail = Mmap::shared(&memory.file, 2 * PAGE as u64, 2 * PAGE)?;
    assert_bytes(&tail.read(0, 2 * PAGE), &expected[2 * PAGE..]);
    let mr = nic.register_range(&tail, PAGE, PAGE, Access::READ_WRITE)?;
    expected[3 * PAGE..].copy_from_slice(&pattern(1, PAGE));
    nic.write(mr.remote(0), &expected[3 * PAGE..])?;
    assert_bytes(&memory.contents()?, &expected);

    for (offset, length) in [(0, 5 * PAGE), (3 * PAGE, 2 * PAGE), (4 * PAGE, PAGE)] {
        assert!(Mmap::shared(&memory.file, offset as u64, length).is_err());
    }
    assert!(tail.relocate(3 * PAGE).is_err(), "mremap grew the mapping");
    let private = Mmap::new(
        &memory.file,
        0,
        PAGE,
        ProtFlags::PROT_READ,
        MapFlags::MAP_PRIVATE,
    );
    assert!(private.is_err());
    Ok(())
}
for_kinds!(maps_from_an_offset_but_not_past_the_end: Bar, Cma, Host);

#[guest_test]
fn ranges_of_a_bar_follow_in_the_order_given() -> Result<()> {
    // In pages. The last two are neighbours, and so make one extent.
    let pieces = [(9, 2), (1, 1), (4, 2), (6, 1)].map(|(at, pages)| (at * PAGE, pages * PAGE));
    let ranges = pieces.map(|(at, length)| BarRange::new(at as u64, length as u64));
    let mut expected = pattern(0, 12 * PAGE);
    host::write(BAR, 0, &expected)?;
    let region = Control::open()?.create_bar(pci::bar(BAR), &ranges, Options::default())?;
    assert_eq!(region.info()?.extents, 3);

    let (nic, map) = (Nic::open()?, Mmap::shared(&region, 0, 6 * PAGE)?);
    let mr = nic.register(&map, Access::READ_WRITE)?;
    let bytes = pattern(1, 6 * PAGE);
    // Starting at an odd byte makes packets straddle the seams.
    nic.write(mr.remote(0), &bytes[..1])?;
    nic.write(mr.remote(1), &bytes[1..])?;
    let mut rest = &bytes[..];
    for (at, length) in pieces {
        expected[at..][..length].copy_from_slice(&rest[..length]);
        rest = &rest[length..];
    }
    assert_bytes(&host::read(BAR, 0, expected.len())?, &expected);
    assert_bytes(&map.read(0, bytes.len()), &bytes);
    assert_bytes(&nic.read(mr.remote(1), bytes.len() - 1)?, &bytes[1..]);
    Ok(())
}

#[guest_test]
fn physical_address_names_a_range() -> Result<()> {
    // Behind bridges, whose address ranges contain the address too.
    let (device, offset) = (SWITCH_BAR, 5 * PAGE as u64);
    let address = pci::resource(device, pci::MEMORY_BAR)?.start + offset;
    let region = Control::open()?.create_physical(address, PAGE as u64, Options::default())?;
    let info = region.info()?;
    assert_eq!((info.bar, info.start), (Some(pci::bar(device)), offset));
    assert_eq!(info.physical, Some(address));

    let (nic, map) = (Nic::open()?, Mmap::shared(&region, 0, PAGE)?);
    let (mr, bytes) = (nic.register(&map, Access::READ_WRITE)?, pattern(0, PAGE));
    nic.write(mr.remote(0), &bytes)?;
    assert_bytes(&host::read(device, offset, PAGE)?, &bytes);
    Ok(())
}

#[guest_test]
fn region_leaves_the_devices_driver_in_place() -> Result<()> {
    let nic = Nic::open()?;
    let _claimed_bars = Parameter::set("claimed_bars", "Y")?;
    for kind in [Kind::VendorBar, Kind::Vfio, Kind::Uio] {
        let owners = Memory::on(kind, SPARE, 0, PAGE)?;
        let ours = Memory::on(Kind::Bar, SPARE, 0, PAGE)?;
        assert_eq!(ours.region().info()?.device_mode, DeviceMode::Borrowed);
        let mr = nic.register(&ours.map, Access::READ_WRITE)?;
        nic.assert_reaches(mr.remote(0), &ours)?;
        assert_eq!(pci::driver(SPARE).as_deref(), kind.driver());
        assert_bytes(&owners.map.read(0, PAGE), &ours.contents()?);
        drop(owners);
        assert_revoked(ours.region(), Reason::DriverUnbound)?;
    }
    Ok(())
}

#[guest_test]
fn cache_mode_obtained_is_reported() -> Result<()> {
    let modes = [CacheMode::Uncached, CacheMode::WriteCombined];
    let create = |mode| {
        let range = [BarRange::new(0, PAGE as u64)];
        Control::open()?.create_bar(pci::bar(SPARE), &range, Options::default().cache(mode))
    };
    let nic = Nic::open()?;
    for (first, second) in [(modes[0], modes[1]), (modes[1], modes[0])] {
        let region = create(first)?;
        assert_eq!(region.info()?.cache, first);
        let map = Mmap::shared(&region, 0, PAGE)?;
        let (mr, bytes) = (
            nic.register(&map, Access::READ_WRITE)?,
            pattern(fastrand::u64(..), PAGE),
        );
        nic.write(mr.remote(0), &bytes)?;
        assert_bytes(&host::read(SPARE, 0, PAGE)?, &bytes);

        let obtained = if has(Means::SharedCacheMode) {
            first
        } else {
            second
        };
        assert_eq!(create(second)?.info()?.cache, obtained);
        drop((mr, map, region));
        wait_until_idle()?;
    }
    Ok(())
}

#[guest_test(without_peer_rxe, needs = [SharedCacheMode])]
fn pages_held_in_different_cache_modes_are_refused() -> Result<()> {
    let create = |mode, ranges: &[(usize, usize)]| {
        let range = |&(at, pages)| BarRange::new((at * PAGE) as u64, (pages * PAGE) as u64);
        let ranges: Vec<_> = ranges.iter().map(range).collect();
        Control::open()?.create_bar(pci::bar(SPARE), &ranges, Options::default().cache(mode))
    };
    let _held = [
        create(CacheMode::Uncached, &[(0, 1)])?,
        create(CacheMode::WriteCombined, &[(1, 1)])?,
    ];
    // As two extents, and as one.
    for ranges in [&[(1, 1), (0, 1)][..], &[(0, 2)]] {
        let result = create(CacheMode::Uncached, ranges);
        refused(result, Errno::EBUSY, Cause::CacheConflict);
    }
    Ok(())
}

/// How many of the kernel's `ioremap` mappings start at `physical`.
fn kernel_mappings(physical: u64) -> Result<usize> {
    let table = read_text("/proc/vmallocinfo")?;
    Ok(table.matches(&format!("phys={physical:#018x} ")).count())
}

/// Each `ioremap` costs more than the last one of the same range.
#[guest_test]
fn same_range_shares_one_kernel_mapping() -> Result<()> {
    let physical = pci::resource(SPARE, pci::MEMORY_BAR)?.start;
    let (nic, foreign) = (Nic::open()?, Memory::on(Kind::Sysfs, SPARE, 0, PAGE)?);
    assert_eq!(kernel_mappings(physical)?, 0);
    // Each MR adopts a range of its own.
    let mrs = (0..50).map(|_| nic.register(&foreign.map, Access::READ_WRITE));
    let mut mrs = mrs.collect::<Result<Vec<_>, _>>()?;
    let [first, second] = [(); 2].map(|()| Memory::on(Kind::Bar, SPARE, 0, PAGE));
    let (first, second) = (first?, second?);
    let mr = nic.register(&second.map, Access::READ_WRITE)?;
    assert_eq!(kernel_mappings(physical)?, 1);

    // It lasts until its last user is gone, whoever made it.
    mrs.drain(..49);
    first.region().revoke()?;
    nic.assert_reaches(mrs[0].remote(0), &foreign)?;
    foreign.map.unmap(0, PAGE)?;
    nic.assert_reaches(mr.remote(0), &second)?;
    assert_eq!(kernel_mappings(physical)?, 1);
    second.region().revoke()?;
    wait_until("it is unmapped", || Ok(kernel_mappings(physical)? == 0))
}
