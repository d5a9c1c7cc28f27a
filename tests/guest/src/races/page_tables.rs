// SPDX-License-Identifier: MIT OR Apache-2.0

//! No mapping outlives a revocation by being copied or moved at that moment.

use super::holders::{Action, Overlap, race, region_of_blocks};
use crate::stress::setting;
use crate::support::*;
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;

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
