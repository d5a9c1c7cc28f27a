// SPDX-License-Identifier: MIT OR Apache-2.0

//! A process that forks and moves regions of several 2 MiB blocks while it revokes them.
//!
//! It is apart from the workers because a fork of theirs spends its time on their other mappings.

use super::part::force_revoke_pinned;
use super::scoreboard::{Event, Scoreboard};
use crate::races::holders::{Action, race, region_of_blocks};
use crate::support::*;
use anyhow::{Context, Result};
use fastrand::Rng;
use peermem::Reason;
use std::sync::atomic::Ordering::SeqCst;

fn revoke_one(kind: Kind, action: Action, random: &mut Rng) -> Result<()> {
    let region = region_of_blocks(kind, action, random)?;
    let is_pinned = kind != Kind::Bar && random.u8(..4) == 0;
    let pin = is_pinned.then(|| region.export_pinned()).transpose()?;
    let revoke = || match is_pinned {
        true => force_revoke_pinned(&region),
        false => Ok(region.revoke()?),
    };
    let overlap = race(&region, action, revoke, random)?;
    drop(pin);
    assert_revoked(&region, Reason::Requested)?;
    Scoreboard::get().count(Event::RevokeOfBlocks);
    Scoreboard::get().count_overlap(action, overlap);
    Ok(())
}

pub fn run(mut random: Rng) -> Result<()> {
    while !Scoreboard::get().finished.load(SeqCst) {
        // Regions in a BAR are the longest, so a revocation meets their entries most often.
        let kind = [Kind::Cma, Kind::Host, Kind::Bar, Kind::Bar][random.usize(..4)];
        let action = [Action::Fork, Action::Fork, Action::Mremap][random.usize(..3)];
        revoke_one(kind, action, &mut random)
            .with_context(|| format!("revoking a {kind:?} region during {action:?}"))?;
    }
    Ok(())
}
