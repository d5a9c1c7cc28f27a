// SPDX-License-Identifier: GPL-2.0

//! Faults of RDMA drivers and cores that we must keep clear of.

use super::guard::Duty;
use crate::{
    address::UserAddr,
    extent::Position,
    memory::Memory,
    refusal::{self, Outcome},
    sys::{compat, dma, peer_core, sg::Mapped},
};

/// Refuses a NIC of the peer route whose driver does not stop it when told, unless the IOMMU will.
pub(crate) fn check_stops(nic: &dma::Device, memory: &Memory) -> Outcome {
    // The PCI function of bnxt_re belongs to bnxt_en. It stops a moment late, and erdma never.
    let missing = if nic.has_driver_named(c"bnxt_en") {
        Duty::BlockWrites.missing(memory, Some(nic))
    } else if nic.has_driver_named(c"erdma") {
        Duty::Cut.missing(memory, Some(nic))
    } else {
        0
    };
    match missing {
        0 => Ok(()),
        _ => Err(refusal::NIC_DOES_NOT_STOP.of(missing)),
    }
}

/// Whether an importer that offers to unmap can be asked to at any moment.
pub(crate) fn can_be_told(importer: &dma::Device) -> bool {
    compat::HAS_REVOCABLE_MLX5 || !importer.has_driver_named(c"mlx5_core")
}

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
