// SPDX-License-Identifier: GPL-2.0

//! What lies at a physical address.

use super::reserved;
use crate::{
    address::PhysAddr,
    extent::{Extent, Position},
    sys::shim,
};
use kernel::bindings;

fn intersects(range: Extent<PhysAddr>, flags: u32, descriptor: u32) -> u32 {
    let (start, length) = (range.start().get(), range.length() as usize);
    // SAFETY: No requirements.
    unsafe {
        bindings::region_intersects(start, length, flags as usize, descriptor as usize) as u32
    }
}

/// Whether the range is system RAM; `None` if only a part is.
pub(crate) fn is_ram(range: Extent<PhysAddr>) -> Option<bool> {
    const SYSTEM_RAM: u32 = bindings::IORESOURCE_MEM | bindings::IORESOURCE_SYSRAM;
    // SAFETY: No requirements.
    let has_page = |address| unsafe { shim::shim_phys_has_page(address) };
    let (first, last) = (range.start().get(), range.end().get().saturating_sub(1));
    match intersects(range, SYSTEM_RAM, bindings::IORES_DESC_NONE) {
        bindings::REGION_DISJOINT => Some(false),
        bindings::REGION_INTERSECTS if has_page(first) && has_page(last) => Some(true),
        _ => None,
    }
}

/// Whether firmware, the device tree or `memmap=` has set the range aside, so that no device is ever
/// placed there.
pub(crate) fn is_reserved(range: Extent<PhysAddr>) -> bool {
    [
        bindings::IORES_DESC_RESERVED,
        bindings::IORES_DESC_SOFT_RESERVED,
        bindings::IORES_DESC_PERSISTENT_MEMORY_LEGACY,
    ]
    .into_iter()
    .any(|kind| intersects(range, bindings::IORESOURCE_MEM, kind) == bindings::REGION_INTERSECTS)
        || reserved::find(|it| it.span.is_some_and(|span| span.contains(range))).is_some()
}

const CLAIMED: u32 = bindings::IORESOURCE_MEM | bindings::IORESOURCE_BUSY;

/// Whether a driver has requested any of the range.
pub(crate) fn is_claimed(range: Extent<PhysAddr>) -> bool {
    intersects(range, CLAIMED, bindings::IORES_DESC_NONE) != bindings::REGION_DISJOINT
}

/// Whether a driver has requested any of the range and barred user space from it.
pub(crate) fn is_exclusive(range: Extent<PhysAddr>) -> bool {
    let flags = CLAIMED | bindings::IORESOURCE_EXCLUSIVE;
    intersects(range, flags, bindings::IORES_DESC_NONE) != bindings::REGION_DISJOINT
}
