// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the module makes up for in other cores and their NICs.

use super::stage::Core;
use crate::support::cli::assert_says;
use crate::support::*;
use anyhow::Result;
use nix::sys::mman::{MapFlags, ProtFlags};
use peermem::{BarRange, Cause, Control, Options};
use peermem_drivers::unruly_core::Call::{GetPages, GetPagesReadOnly};
use peermem_harness::device::HUGE;
use peermem_harness::{Means, Profile, guest_test, has, host, profile};

/// Such a core lets `ibv_rereg_mr` add write access, and tells no client.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn iommu_follows_the_memory_and_not_the_mrs_rights() -> Result<()> {
    let core = Core::load()?;
    for kind in [Kind::Host, Kind::Sysfs] {
        let memory = Memory::new(kind, PAGE)?;
        let (protection, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
        let reader = Mmap::new(&memory.file, memory.file_offset, PAGE, protection, flags)?;
        for (map, is_writable) in [(&memory.map, true), (&reader, false)] {
            let (_mr, address) = core.register(map, GetPagesReadOnly)?;
            let arrives = core.write_arrives(address, || memory.contents())?;
            assert_eq!(arrives, is_writable, "{kind:?}");
        }
    }
    Ok(())
}

#[guest_test(kernels = [Distro], machines = [Standard, IommuOff], without_peer_rxe, seconds = 300)]
fn nic_that_does_not_stop_needs_the_iommu() -> Result<()> {
    let translates = profile() == Profile::Standard;
    for (driver, works) in [
        ("bnxt_en", translates),
        ("erdma", translates && has(Means::IovaRun)),
        ("another", true),
    ] {
        let (core, memory) = (Core::with_driver(driver)?, Memory::new(Kind::Host, PAGE)?);
        let registered = core.register(&memory.map, GetPages);
        assert_eq!(registered.is_ok(), works, "{driver}");
        if let Ok((_mr, address)) = registered {
            assert!(core.write_arrives(address, || memory.contents())?);
        } else {
            let refusal = latest_refusal()?;
            assert_eq!(refusal.cause, Cause::NicDoesNotStop);
            assert_says(refusal, &["does not stop", "pinned export"]);
        }
    }
    Ok(())
}

#[guest_test(kernels = [Distro], needs = [IovaRun], without_peer_rxe, seconds = 300)]
fn no_table_invites_pages_of_4_gib() -> Result<()> {
    const GIANT: usize = 4096 * MIB;
    let (core, length) = (Core::load()?, HUGE.size() as usize);
    let all = [BarRange::new(0, HUGE.size())];
    let region = Control::open()?.create_bar(pci::bar(HUGE), &all, Options::default())?;
    let room = Mmap::unmapped(length + GIANT);
    let at = room.as_ptr().align_offset(GIANT);
    room.overlay(at, &region, 0, length)?;

    assert!(
        core.register_at(room.address(at), length, GetPages)
            .is_err()
    );
    let refusal = latest_refusal()?;
    assert_eq!(
        (refusal.cause, refusal.asked, refusal.limit),
        (Cause::RunTooLong, length as u64, GIANT as u64)
    );

    // The remedy works, and so does the address that the module picks.
    let placed = region.map()?;
    for (start, length) in [(room.address(at), GIANT), (placed.as_ptr() as u64, length)] {
        let (_mr, address) = core.register_at(start, length, GetPages)?;
        let last = (length - PAGE) as u64;
        assert!(core.write_arrives(address + last, || host::read(HUGE, last, PAGE))?);
    }
    Ok(())
}
