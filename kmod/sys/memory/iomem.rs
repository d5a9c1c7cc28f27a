// SPDX-License-Identifier: GPL-2.0

//! What lies at a physical address.

use super::{
    frames::{Frames, Nature},
    reserved,
};
use crate::{
    address::PhysAddr,
    extent::{Extent, Position},
    range::ExtentList,
    refusal::Outcome,
    sys::{dma, shim},
};
use kernel::{bindings, prelude::*};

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

/// [`intersects`] would take a range that goes on into addresses that nothing lists.
fn is_all(range: Extent<PhysAddr>, descriptor: u32) -> bool {
    /// # Safety
    ///
    /// `part` is valid, and `sum` points to a `u64`.
    unsafe extern "C" fn add(part: *mut bindings::resource, sum: *mut c_void) -> c_int {
        // SAFETY: By the caller's promise.
        let (part, sum) = unsafe { (&*part, &mut *sum.cast::<u64>()) };
        *sum = sum.saturating_add(part.end.abs_diff(part.start).saturating_add(1));
        0
    }
    let (first, last) = (range.start().get(), range.end().get().saturating_sub(1));
    let (kind, flags, mut sum) = (descriptor as usize, bindings::IORESOURCE_MEM, 0u64);
    let out = (&raw mut sum).cast();
    // SAFETY: The callback gets that pointer, and parts of the range that do not overlap.
    unsafe { bindings::walk_iomem_res_desc(kind, flags as usize, first, last, out, Some(add)) };
    sum == range.length() && intersects(range, flags, descriptor) == bindings::REGION_INTERSECTS
}

fn is_reserved_for_good(range: Extent<PhysAddr>) -> bool {
    is_all(range, bindings::IORES_DESC_RESERVED)
        || reserved::find(|it| it.span.is_some_and(|span| span.contains(range))).is_some()
}

/// Whether firmware, the device tree or `memmap=` has set the range aside, so that no device is ever
/// placed there.
pub(crate) fn is_reserved(range: Extent<PhysAddr>) -> bool {
    // The DAX driver can make RAM of these two.
    is_all(range, bindings::IORES_DESC_SOFT_RESERVED)
        || is_all(range, bindings::IORES_DESC_PERSISTENT_MEMORY_LEGACY)
        || is_reserved_for_good(range)
}

/// Whether one range of a platform device has all of `range`. Those of the device tree are not in the
/// tree of resources.
fn is_in_platform_device(range: Extent<PhysAddr>) -> bool {
    dma::Device::all_on_platform_bus().any(|device| {
        // SAFETY: Each device of that bus lies in a `platform_device`, whose resources last as long.
        let resource = |index| unsafe {
            let device = kernel::container_of!(device.as_raw(), bindings::platform_device, dev);
            bindings::platform_get_resource(device, bindings::IORESOURCE_MEM, index).as_ref()
        };
        (0..u32::MAX).map_while(resource).any(|it| {
            it.start <= range.start().get() && range.end().get().saturating_sub(1) <= it.end
        })
    })
}

/// The frames of `range`, which is whole pages, if they are not the kernel's RAM and cannot become it.
pub(crate) fn frames_set_aside(range: Extent<PhysAddr>) -> Outcome<Option<Frames>> {
    if is_ram(range) != Some(false)
        || !(is_reserved_for_good(range) || is_in_platform_device(range))
    {
        return Ok(None);
    }
    let mut extents = ExtentList::new();
    extents.push(range.start(), range.length())?;
    let nature = Nature {
        ram: false,
        writable: true,
    };
    // SAFETY: No allocator has these frames, or ever gets them.
    Ok(Some(unsafe { Frames::owned_by((), extents, nature) }?))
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
