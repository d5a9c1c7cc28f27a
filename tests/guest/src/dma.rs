// SPDX-License-Identifier: MIT OR Apache-2.0

//! The DMA addresses that both routes hand out, checked by a device that uses them.

mod adopted;
mod lazy;

use crate::edu::{Driver, Importer, assert_refused, errno_of, physical_address, read_physical};
use crate::support::{
    KIB, Kind, MIB, Memory, Mmap, PAGE, assert_bytes, latest_refusal, pattern, pci,
};
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Cause, Control, Reason, Route};
use peermem_harness::{Kernel, Means, Profile, device, guest_test, has, host, kernel, profile};

const GIB: usize = 1 << 30;

/// Makes `fn test(route: Route)` two guest tests for the standard machine, where the IOMMU is
/// strict. The dma-buf route needs no patches, so it runs on the stock kernel too.
macro_rules! for_routes {
    ($($test:ident),+) => {$(
        mod $test {
            #[peermem_harness::guest_test(without_peer_rxe)]
            fn peer() -> anyhow::Result<()> {
                super::$test(peermem::Route::Peer)
            }

            #[peermem_harness::guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
            fn dmabuf() -> anyhow::Result<()> {
                super::$test(peermem::Route::DmaBuf)
            }
        }
    )+};
}

for_routes!(
    regions_are_reached,
    eight_gib_are_reached,
    revoke_unmaps,
    deregistration_unmaps,
    revoke_waits_for_the_device,
    removal_unmaps,
    narrow_mask_is_served_by_the_iommu,
    rounds_leak_no_iova
);

fn on_both_routes(test: impl Fn(Route) -> Result<()>) -> Result<()> {
    [Route::Peer, Route::DmaBuf].into_iter().try_for_each(test)
}

fn is_translated() -> bool {
    matches!(profile(), Profile::Standard | Profile::IommuLazy)
}

fn regions_are_reached(route: Route) -> Result<()> {
    let driver = Driver::load()?;
    for kind in Kind::available([Kind::Bar, Kind::Cma, Kind::Host]) {
        let memory = Memory::new(kind, 4 * MIB)?;
        let mr = driver.edu().register(route, &memory)?;
        mr.assert_reaches(kind, &memory, 3 * MIB - 1001)?;

        let layout = mr.layout()?;
        assert_eq!(layout.total_length, 4 * MIB as u64);
        if kind != Kind::Host {
            assert_eq!(layout.entries, 1);
            let translated = layout.first_address != physical_address(&memory)?;
            assert_eq!(translated, is_translated());
        }
        if kind == Kind::Bar {
            assert_eq!(layout.first_address % (2 * MIB as u64), 0, "{layout:x?}");
        }
    }
    Ok(())
}

#[guest_test(machines = [IommuOff, IommuPassthrough], kernels = [Distro], without_peer_rxe)]
fn regions_are_reached_without_translation() -> Result<()> {
    on_both_routes(regions_are_reached)
}

/// Ordinary pages, a BAR region, a CMA region and an adopted BAR mapping, one after another.
fn mixed_mr_is_reached() -> Result<()> {
    const PART: usize = 4 * PAGE;
    const HALF: usize = 700;

    let driver = Driver::load()?;
    let parts = [
        Memory::new(Kind::Bar, PART)?,
        Memory::new(Kind::Host, PART)?,
        Memory::on(Kind::Sysfs, device::SPARE, 0, PART)?,
    ];
    let map = Mmap::anonymous(5 * PART)?;
    for (index, part) in parts.iter().enumerate() {
        map.overlay((index + 1) * PART, &part.file, part.file_offset, PART)?;
    }
    let mr = driver.edu().register_map(Importer::Peer, &map, true)?;

    let read = |offset: usize| match parts.get((offset / PART).wrapping_sub(1)) {
        Some(part) => part.read(offset % PART, HALF),
        None => Ok(map.read(offset, HALF)),
    };
    for seam in (1..5).map(|index| index * PART) {
        let bytes = pattern(fastrand::u64(..), 2 * HALF);
        mr.write(seam - HALF, &bytes)?;
        assert_bytes(&[read(seam - HALF)?, read(seam)?].concat(), &bytes);

        let bytes = pattern(fastrand::u64(..), 2 * HALF);
        map.write(seam - HALF, &bytes);
        assert_bytes(&mr.read(seam - HALF, 2 * HALF)?, &bytes);
    }

    parts[1].region().revoke()?;
    mr.assert_revoked();
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn mixed_mr_is_reached_through_the_iommu() -> Result<()> {
    mixed_mr_is_reached()
}

#[guest_test(machines = [IommuOff, IommuPassthrough], kernels = [Distro], without_peer_rxe)]
fn mixed_mr_is_reached_without_translation() -> Result<()> {
    mixed_mr_is_reached()
}

fn eight_gib_are_reached(route: Route) -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::on(Kind::Bar, device::HUGE, 0, 8 * GIB)?;
    let mut edu = driver.edu();
    // The module takes a peer core without that guard for OFED's, which miscomputes pages of 4 GiB.
    if kernel() != Kernel::Stock && !has(Means::ReregGuard) {
        assert!(edu.register(route, &memory).is_err());
        assert_eq!(latest_refusal()?.cause, Cause::RunTooLong);
        return Ok(());
    }
    for length in [2 * GIB, 4 * GIB] {
        for length in [length - PAGE, length, length + PAGE] {
            let layout = edu.register_start(route, &memory, length)?.layout()?;
            assert_eq!(layout.total_length, length as u64);
        }
    }

    let mr = edu.register(route, &memory)?;
    let layout = mr.layout()?;
    assert_eq!(layout.total_length, 8 * GIB as u64);
    assert!(layout.entries <= 4, "{layout:x?}");
    let start = pattern(1, PAGE);
    memory.write(0, &start)?;
    for offset in [
        2 * GIB - 1500,
        4 * GIB - 1500,
        6 * GIB - 1500,
        8 * GIB - PAGE,
    ] {
        mr.assert_reaches(Kind::Bar, &memory, offset)?;
    }
    assert_bytes(&memory.read(0, PAGE)?, &start);
    drop(mr);

    // Behind the IOMMU, eight leaked mappings would fill this address space.
    if is_translated() {
        edu.dma_bits = 36;
    }
    (0..100).try_for_each(|_| edu.register(route, &memory).map(drop))
}

#[guest_test(machines = [IommuOff, IommuPassthrough], kernels = [Distro], without_peer_rxe)]
fn eight_gib_are_reached_without_translation() -> Result<()> {
    on_both_routes(eight_gib_are_reached)
}

/// Shows that the MR's address works, which also puts it in the IOTLB, and faults after `end`.
fn assert_unmapped_by<T>(
    route: Route,
    end: impl Fn(&Memory, crate::edu::EduMr) -> Result<T>,
) -> Result<()> {
    let driver = Driver::load()?;
    for kind in Kind::available([Kind::Bar, Kind::Cma, Kind::Host]) {
        let memory = Memory::new(kind, 64 * KIB)?;
        let physical = physical_address(&memory)?;
        let mr = driver.edu().register(route, &memory)?;
        let address = mr.layout()?.first_address;
        driver.edu().poke(address)?;
        assert_eq!(read_physical(physical, 8)?, address.to_ne_bytes());
        memory.write(0, &[0; 8])?;

        let _kept = end(&memory, mr)?;
        driver.edu().assert_faults(address)?;
        assert_ne!(read_physical(physical, 8)?, address.to_ne_bytes());
    }
    Ok(())
}

fn revoke_unmaps(route: Route) -> Result<()> {
    assert_unmapped_by(route, |memory, mr| {
        memory.region().revoke()?;
        mr.assert_revoked();
        Ok(mr)
    })
}

fn deregistration_unmaps(route: Route) -> Result<()> {
    assert_unmapped_by(route, |_, _| Ok(()))
}

#[guest_test(without_peer_rxe)]
fn munmap_of_an_adopted_range_unmaps() -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::new(Kind::Sysfs, 64 * KIB)?;
    let mr = driver.edu().register(Route::Peer, &memory)?;
    let address = mr.layout()?.first_address;
    mr.assert_reaches(Kind::Sysfs, &memory, 100)?;

    mr.assert_cut_off_by(|| Ok(memory.map.unmap(PAGE, PAGE)?))?;
    let before = memory.contents()?;
    driver.edu().assert_faults(address)?;
    assert_bytes(&memory.contents()?, &before);
    Ok(())
}

fn revoke_waits_for_the_device(route: Route) -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::new(Kind::Bar, PAGE)?;
    let mr = driver.edu().register(route, &memory)?;
    let mut at_revoke = Vec::new();
    mr.assert_cut_off_by(|| {
        memory.region().revoke()?;
        at_revoke = memory.fill(1)?;
        Ok(())
    })?;
    assert_bytes(&memory.contents()?, &at_revoke);
    Ok(())
}

/// With no IOMMU behind it, only the wait keeps a late write out.
#[guest_test(machines = [IommuOff], kernels = [Distro], without_peer_rxe)]
fn revoke_waits_for_the_device_without_translation() -> Result<()> {
    on_both_routes(revoke_waits_for_the_device)
}

fn removal_unmaps(route: Route) -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::on(Kind::Bar, device::SPARE, 0, PAGE)?;
    let mr = driver.edu().register(route, &memory)?;
    let address = mr.layout()?.first_address;
    // Dropping the removal finds the device again.
    mr.assert_cut_off_by(|| pci::Removal::new(device::SPARE).map(drop))?;
    assert_eq!(memory.region().wait(None)?, Some(Reason::DeviceRemoved));

    let bytes = memory.fill(1)?;
    driver.edu().assert_faults(address)?;
    assert_bytes(&memory.contents()?, &bytes);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn unplug_unmaps_both_routes() -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::on(Kind::Bar, device::HOTPLUG, 0, PAGE)?;
    let dmabuf = memory.region().export()?;
    let map = Mmap::shared(&dmabuf, 0, PAGE)?;
    assert_eq!(map.store_signal(0), None);
    let imported = driver.edu().import(Importer::Dynamic, &dmabuf, 0, PAGE)?;
    let peer = driver.edu().register(Route::Peer, &memory)?;
    let addresses = [imported.layout()?, peer.layout()?].map(|it| it.first_address);

    imported.assert_cut_off_by(|| host::unplug(device::HOTPLUG))?;
    host::plug(device::HOTPLUG)?;
    peer.assert_revoked();
    map.assert_raises_sigbus();
    for address in addresses {
        driver.edu().assert_faults(address)?;
    }
    assert_bytes(&memory.contents()?, &[0; PAGE]);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn read_only_mr_is_read_only_in_the_iommu() -> Result<()> {
    let driver = Driver::load()?;
    let memory = Memory::new(Kind::Bar, PAGE)?;
    let bytes = memory.fill(1)?;
    if !has(Means::ReregGuard) {
        // A rereg could add write access to writable memory there, so the IOMMU allows it.
        memory
            .map
            .protect(0, PAGE, nix::sys::mman::ProtFlags::PROT_READ)?;
    }
    let mr = driver
        .edu()
        .register_map(Importer::Peer, &memory.map, false)?;
    // First, as QEMU drops a write that hits a read-only entry of its IOTLB without a fault.
    driver.edu().assert_faults(mr.layout()?.first_address)?;
    assert_bytes(&mr.read(0, PAGE)?, &bytes);
    assert_bytes(&memory.contents()?, &bytes);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn driver_that_cannot_be_invalidated_gets_no_peer_memory() -> Result<()> {
    let driver = Driver::load()?;
    let register = |map| {
        driver
            .edu()
            .register_map(Importer::PeerUnrevocable, map, true)
    };
    let (memory, ordinary) = (Memory::new(Kind::Host, PAGE)?, Mmap::anonymous(PAGE)?);
    assert_eq!(errno_of(register(&memory.map)), Errno::EFAULT);
    register(&ordinary).map(drop)
}

#[guest_test(machines = [NoP2p], kernels = [Distro], without_peer_rxe)]
fn unapproved_host_bridge_is_refused() -> Result<()> {
    on_both_routes(|route| {
        let driver = Driver::load()?;
        let far = Memory::new(Kind::Bar, 2 * PAGE)?;
        let result = driver.edu().register(route, &far);
        let refusal = assert_refused(result, Errno::EHOSTUNREACH, Cause::Topology);
        assert!(refusal.to_string().contains("peer-to-peer"), "{refusal}");

        let ram = Memory::new(Kind::Host, 2 * PAGE)?;
        let mr = driver.edu().register(route, &ram)?;
        mr.assert_reaches(Kind::Host, &ram, 100)?;

        // QEMU sends even these to its IOMMU, so only the address can be checked.
        let near = Memory::on(Kind::Bar, device::SWITCH_BAR, PAGE as u64, 2 * PAGE)?;
        let mr = driver.on(device::SWITCH_EDU).register(route, &near)?;
        assert_eq!(mr.layout()?.first_address, physical_address(&near)?);
        Ok(())
    })
}

#[guest_test(machines = [Standard, IommuOff], kernels = [Distro], without_peer_rxe)]
fn below_one_switch_the_iommu_is_kept_if_the_host_bridge_is_approved() -> Result<()> {
    on_both_routes(|route| {
        let driver = Driver::load()?;
        let near = Memory::on(Kind::Bar, device::SWITCH_BAR, PAGE as u64, 2 * PAGE)?;
        let mr = driver.on(device::SWITCH_EDU).register(route, &near)?;
        let translated = mr.layout()?.first_address != physical_address(&near)?;
        assert_eq!(translated, is_translated());
        mr.assert_reaches(Kind::Bar, &near, 100)
    })
}

#[guest_test(machines = [IommuOff, IommuPassthrough], kernels = [Distro], needs = [LowRam], without_peer_rxe)]
fn narrow_mask_is_refused_and_never_bounced() -> Result<()> {
    on_both_routes(|route| {
        let driver = Driver::load()?;
        for kind in Kind::available([Kind::Bar, Kind::Cma, Kind::Host]) {
            // Host pages may happen to lie within the mask. Those are kept, so that others come.
            let mut low = Vec::new();
            let memory = loop {
                let memory = Memory::new(kind, 2 * MIB)?;
                if physical_address(&memory)? >= 1 << 28 {
                    break memory;
                }
                low.push(memory);
            };
            let result = driver.on(device::EDU_NARROW).register(route, &memory);
            let refusal = assert_refused(result, Errno::EHOSTUNREACH, Cause::DmaMask);
            let needed = physical_address(&memory)?.ilog2() + 1;
            assert_eq!((refusal.asked, refusal.limit), (needed.into(), 28));
        }
        Ok(())
    })
}

#[guest_test(machines = [IommuOff, IommuPassthrough], kernels = [Distro], without_peer_rxe)]
fn bar_above_a_32_bit_mask_is_refused() -> Result<()> {
    on_both_routes(|route| {
        let driver = Driver::load()?;
        let (mut edu, memory) = (driver.edu(), Memory::on(Kind::Bar, device::HUGE, 0, MIB)?);
        edu.dma_bits = 32;
        let result = edu.register(route, &memory);
        let refusal = assert_refused(result, Errno::EHOSTUNREACH, Cause::DmaMask);
        let needed = physical_address(&memory)?.ilog2() + 1;
        assert_eq!((refusal.asked, refusal.limit), (needed.into(), 32));
        Ok(())
    })
}

/// A confidential VM copies all DMA to RAM through a buffer. A NIC would work on the copy.
#[guest_test(machines = [Bounce], kernels = [Distro], without_peer_rxe)]
fn ram_that_would_bounce_is_refused() -> Result<()> {
    on_both_routes(|route| {
        let driver = Driver::load()?;
        for kind in Kind::available([Kind::Cma, Kind::Host]) {
            let memory = Memory::new(kind, PAGE)?;
            let result = driver.edu().register(route, &memory);
            let refusal = assert_refused(result, Errno::EHOSTUNREACH, Cause::DmaMap);
            assert_eq!(refusal.asked, PAGE as u64);
        }
        assert_eq!(Control::open()?.module()?.mappings, 0);
        Ok(())
    })
}

fn narrow_mask_is_served_by_the_iommu(route: Route) -> Result<()> {
    let driver = Driver::load()?;
    let narrow = driver.on(device::EDU_NARROW);
    let huge = Memory::on(Kind::Bar, device::HUGE, 0, GIB)?;
    let result = narrow.register(route, &huge);
    let refusal = assert_refused(result, Errno::EHOSTUNREACH, Cause::NoIova);
    assert_eq!((refusal.asked, refusal.limit), (GIB as u64, (1 << 28) - 1));

    for kind in Kind::available([Kind::Bar, Kind::Cma, Kind::Host]) {
        let memory = Memory::new(kind, MIB)?;
        let mr = narrow.register(route, &memory)?;
        assert!(mr.layout()?.highest_address < 1 << 28);
        mr.assert_reaches(kind, &memory, 100)?;
    }
    Ok(())
}

/// The allocator hands out the highest free range, so one leak would move every later address.
fn rounds_leak_no_iova(route: Route) -> Result<()> {
    let driver = Driver::load()?;
    let narrow = driver.on(device::EDU_NARROW);
    let mut memory = Memory::new(Kind::Bar, 2 * MIB)?;
    let first = narrow.register(route, &memory)?.layout()?.first_address;
    for round in 0..1000 {
        let mr = narrow.register(route, &memory)?;
        assert_eq!(mr.layout()?.first_address, first, "in round {round}");
        if round % 10 == 0 {
            memory.region().revoke()?;
            memory = Memory::new(Kind::Bar, 2 * MIB)?;
        }
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn failed_mixed_mr_is_rolled_back() -> Result<()> {
    let driver = Driver::load()?;
    let narrow = driver.on(device::EDU_NARROW);
    let fits = Memory::new(Kind::Host, 2 * MIB)?;
    let too_big = Memory::on(Kind::Bar, device::HUGE, 0, GIB)?;
    let map = Mmap::unmapped(2 * MIB + GIB);
    map.overlay(0, &fits.file, 0, 2 * MIB)?;
    map.overlay(2 * MIB, &too_big.file, 0, GIB)?;

    let address = || anyhow::Ok(narrow.register(Route::Peer, &fits)?.layout()?.first_address);
    let before = address()?;
    let result = narrow.register_map(Importer::Peer, &map, true);
    assert_refused(result, Errno::EHOSTUNREACH, Cause::NoIova);
    assert_eq!(Control::open()?.module()?.mappings, 0);
    assert_eq!(address()?, before);
    Ok(())
}
