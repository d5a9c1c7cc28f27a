// SPDX-License-Identifier: GPL-2.0

//! Where a new mapping of a region goes in its process.

use crate::{address::PhysAddr, extent::Position, sys::arch::HUGE_PAGE_SIZE};
use kernel::bindings;

const HUGE: usize = HUGE_PAGE_SIZE as usize;
/// The largest page with which every RDMA core walks a table right.
const LARGEST_PAGE: usize = 1 << 31;

/// `search` finds room for so many bytes, at the address given if that is free and not zero.
///
/// mlx5 gives a new MR the key of the last one, so only the address keeps the peer of a revoked MR out
/// of the next. The mapping therefore goes to a random place, far below where Linux puts others.
///
/// A NIC can use pages as large as virtual and DMA addresses agree. An IOMMU aligns its addresses to
/// their size, and keeps a physical address's place within a huge page; so does this.
pub(in crate::sys) fn choose(
    physical: PhysAddr,
    length: usize,
    search: impl Fn(usize, usize) -> Option<usize>,
) -> Option<usize> {
    let (physical, room) = (physical.get() as usize, length.checked_add(HUGE)?);
    let usual = search(0, room)?;
    let far = || {
        // SAFETY: No requirements.
        let chance = unsafe { bindings::get_random_u64() } as usize;
        let distance = chance.checked_rem(usual / 64)?.checked_add(usual / 256)?;
        let alignment = length.clamp(HUGE, LARGEST_PAGE).next_power_of_two();
        let mut start = usual.checked_sub(distance)? & alignment.wrapping_neg();
        if length > 2 * LARGEST_PAGE {
            // They must not agree in this bit too.
            start = start & !LARGEST_PAGE | !physical & LARGEST_PAGE;
        }
        search(start, room)
    };
    let start = far().unwrap_or(usual);
    Some(start.wrapping_add(physical.wrapping_sub(start) % HUGE))
}
