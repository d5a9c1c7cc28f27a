// SPDX-License-Identifier: MIT OR Apache-2.0

//! No mapping outlives a revocation by being copied, moved or refilled at that moment.

use super::holders::{Action, Overlap, race, region_of_blocks};
use crate::stress::setting;
use crate::support::*;
use anyhow::{Context, Result, bail};
use peermem::Reason;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

/// Revokes regions until `$REVOKES` revocations have overlapped `action`, some in part and some whole.
fn race_against(action: Action, kind: Kind) -> Result<()> {
    let (wanted, mut random) = (setting("REVOKES", 40)?, fastrand::Rng::new());
    let mut seen = BTreeMap::<Overlap, u64>::new();
    for trial in 1..=4 * wanted + 100 {
        let region = region_of_blocks(kind, action, &mut random)?;
        let overlap = race(&region, action, || Ok(region.revoke()?), &mut random);
        let overlap = overlap.with_context(|| format!("in revocation {trial}"))?;
        *seen.entry(overlap).or_default() += 1;
        if let (Some(partial), Some(whole)) =
            (seen.get(&Overlap::Partial), seen.get(&Overlap::Whole))
        {
            if partial + whole >= wanted {
                println!("{trial} revocations against {action:?}: {seen:?}");
                return Ok(());
            }
        }
    }
    bail!("too few revocations overlapped {action:?} in part and whole: {seen:?}")
}

fn revoke_while_forking(kind: Kind) -> Result<()> {
    race_against(Action::Fork, kind)
}
for_kinds!(revoke_while_forking: Cma, Host, Bar; without_peer_rxe, seconds = 300);

fn revoke_while_moving(kind: Kind) -> Result<()> {
    race_against(Action::Mremap, kind)
}
for_kinds!(revoke_while_moving: Cma, Host, Bar; without_peer_rxe, seconds = 300);

/// `MADV_DONTNEED` empties page tables, and may free one that a fault is about to fill.
fn revoke_while_discarding(kind: Kind) -> Result<()> {
    const LENGTH: usize = 2 * HUGE_PAGE;
    Duel::repeat(setting("REVOKES", 40)? as u32, |duel| {
        let (memory, is_over) = (Memory::new(kind, LENGTH)?, AtomicBool::new(false));
        let (map, region) = (&memory.map, memory.region());
        let discard = || map.advise(0, LENGTH, libc::MADV_DONTNEED);
        map.write(PAGE, b"kept");
        discard()?;
        assert_bytes(&map.read(PAGE, 4), b"kept");

        let meets_the_end = || {
            let signal = (0..8).find_map(|step| map.load_signal(step % 2 * HUGE_PAGE));
            assert!(
                signal.is_none() || !region.is_live(),
                "a live region raised {signal:?}"
            );
            signal.is_some()
        };
        let (revoked, has_met) = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    discard().expect("the mapping is there");
                    thread::yield_now();
                }
            });
            let revoke = || {
                let revoked = region.revoke();
                is_over.store(true, SeqCst);
                revoked
            };
            duel.run(revoke, meets_the_end)
        });
        revoked?;
        assert_revoked(region, Reason::Requested)?;
        map.assert_raises_sigbus();
        Ok(has_met)
    })
}
for_kinds!(revoke_while_discarding: Cma, Host, Bar; without_peer_rxe, seconds = 300);
