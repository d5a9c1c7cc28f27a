// SPDX-License-Identifier: GPL-2.0

//! Keeping tables from the RDMA cores that would read them wrongly.

use crate::{
    address::UserAddr,
    extent::Position,
    refusal::{self, Outcome},
    sys::{compat, dma::sg::Mapped, peer::peer_core},
};

/// Some RDMA cores walk a table with offsets of 32 bits. With pages of 4 GiB or more they give two
/// pages the same address. That takes a run which goes on after a whole such page, and an MR whose
/// addresses agree with the run's in their low 32 bits. `start` is its first page, where we know that.
pub(crate) fn check_walkable(mapped: &Mapped, start: Option<UserAddr>) -> Outcome {
    const PAGE: u64 = 1 << 32;
    let is_foreign = peer_core::is_registered() && !peer_core::guards_rereg();
    let mut outcome = Ok(());
    if is_foreign || !compat::HAS_WIDE_BLOCK_WALK {
        let mut next = start.map(Position::get);
        mapped.for_each_run(|run| {
            let first_page = run.start().checked_next_multiple_of(PAGE);
            let goes_on = first_page.is_some_and(|it| it.saturating_add(PAGE) < run.end());
            if goes_on && next.is_none_or(|address| (address ^ run.start()) % PAGE == 0) {
                outcome = Err(refusal::RUN_TOO_LONG.of(run.length()).against(PAGE));
            }
            next = next.map(|address| address.saturating_add(run.length()));
        });
    }
    outcome
}
