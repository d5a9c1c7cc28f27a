// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module on a peer-memory core that is not ours, and that keeps to no order of calls.

mod nics;
mod stage;

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::{EFAULT, EINVAL};
use peermem::{Control, Reason};
use peermem_drivers::unruly_core::{Call::*, Mr};
use peermem_harness::guest_test;
use stage::Core;
use std::thread;

/// The MRs and the NIC mappings that the module has.
fn holdings() -> Result<(u64, u64)> {
    let module = Control::open()?.module()?;
    Ok((module.mrs, module.mappings))
}

fn wait_until_released() -> Result<()> {
    wait_until("the MR is gone", || Ok(holdings()? == (0, 0)))
}

/// Runs `check` on a region, and on a range that the registration adopts. Its last argument revokes,
/// the second time from within an MMU notifier.
fn for_each_ending(
    check: impl Fn(&Memory, &(dyn Fn() -> Result<()> + Sync)) -> Result<()>,
) -> Result<()> {
    let (region, bar) = (
        Memory::new(Kind::Host, PAGE)?,
        Memory::new(Kind::Sysfs, PAGE)?,
    );
    let (handle, map) = (region.region(), &bar.map);
    check(&region, &|| Ok(handle.revoke()?))?;
    wait_until_released()?;
    check(&bar, &|| Ok(map.unmap(0, PAGE)?))?;
    wait_until_released()
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn calls_out_of_turn_fail_or_do_nothing() -> Result<()> {
    let core = Core::load()?;
    for_each_ending(|memory, revoke| {
        let mr = Mr::new(memory.map.address(0), PAGE)?;
        let assert_unknown = || {
            for call in [GetPages, DmaMap, DmaUnmap] {
                assert_eq!(mr.call(call), Err(EINVAL), "{call:?}");
            }
            mr.call(PutPages)?;
            mr.call(Release)?;
            assert_eq!(holdings()?, (0, 0));
            anyhow::Ok(())
        };
        assert_unknown()?;

        mr.call(Acquire)?;
        assert_eq!(mr.call(DmaMap), Err(EINVAL));
        mr.call(DmaUnmap)?;
        mr.call(GetPages)?;
        assert_eq!(mr.call(GetPagesReadOnly), Err(EINVAL));
        let address = mr.call(DmaMap)?;
        assert_eq!(mr.call(DmaMap), Err(EINVAL));
        assert_eq!(holdings()?, (1, 1));
        assert!(core.write_arrives(address, || memory.contents())?);

        mr.call(DmaUnmap)?;
        mr.call(DmaUnmap)?;
        assert_eq!(mr.call(DmaMap), Err(EINVAL));
        assert_eq!(holdings()?, (1, 0));
        mr.call(Release)?;
        assert_unknown()?;

        // Its successor is out of the old context's reach.
        let (next, _) = core.register(&memory.map, GetPages)?;
        mr.call(Release)?;
        assert_eq!(holdings()?, (1, 1));
        revoke()?;
        let told = (mr.call(CountInvalidations)?, next.call(CountInvalidations)?);
        assert_eq!(told, (0, 1));
        Ok(())
    })
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn revoke_ends_the_mapping_whatever_invalidate_does() -> Result<()> {
    let core = Core::load()?;
    let habits: [&[_]; 4] = [
        &[],
        &[UnmapWhenTold],
        &[ReleaseWhenTold],
        &[UnmapWhenTold, ReleaseWhenTold],
    ];
    for habit in habits {
        println!("{habit:?}");
        for_each_ending(|memory, revoke| {
            let (mr, address) = core.register(&memory.map, GetPages)?;
            habit.iter().try_for_each(|&it| mr.call(it).map(drop))?;
            revoke()?;
            assert_eq!((mr.call(CountInvalidations)?, holdings()?.1), (1, 0));
            // Only the host can still see the bytes, and only those of the BAR.
            if memory.map.load_signal(0) == Some(nix::sys::signal::SIGSEGV) {
                assert!(!core.write_arrives(address, || memory.contents())?);
            }
            match habit.contains(&ReleaseWhenTold) {
                true => wait_until_released(),
                false => Ok(mr.call(DmaUnmap).map(drop)?),
            }
        })?;
    }
    Ok(())
}

/// OFED does this to an MR that `ibv_rereg_mr` has moved onto a region.
#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe, seconds = 300)]
fn two_deregistrations_race_a_revoke() -> Result<()> {
    let core = Core::load()?;
    Duel::repeat(200, |duel| {
        let memory = Memory::new(Kind::Host, 4 * PAGE)?;
        let ((mr, _), region) = (core.register(&memory.map, GetPages)?, memory.region());
        mr.call(UnmapWhenTold)?;
        if fastrand::bool() {
            mr.call(ReleaseWhenTold)?;
        }
        let deregister = || {
            // The other thread may have released it.
            assert!(matches!(mr.call(DmaUnmap), Ok(_) | Err(EINVAL)));
            assert_eq!(mr.call(Release), Ok(0));
        };
        let twice = || {
            thread::scope(|scope| {
                scope.spawn(deregister);
                deregister();
            })
        };
        duel.run(|| region.revoke(), twice).0?;
        assert_revoked(region, Reason::Requested)?;
        wait_until_released()?;
        let told = mr.call(CountInvalidations)?;
        assert!(told <= 1);
        Ok(told == 1)
    })
}

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe, seconds = 300)]
fn release_races_dma_map() -> Result<()> {
    let (_core, memory) = (Core::load()?, Memory::new(Kind::Host, MIB)?);
    Duel::repeat(200, |duel| {
        let mr = Mr::new(memory.map.address(0), MIB)?;
        mr.call(Acquire)?;
        mr.call(GetPages)?;
        let (released, mapped) = duel.run(|| mr.call(Release), || mr.map_blindly());
        released?;
        assert!(
            matches!(mapped, Ok(()) | Err(EINVAL | EFAULT)),
            "{mapped:?}"
        );
        assert_eq!(holdings()?, (0, 0));
        Ok(mapped.is_err())
    })
}
