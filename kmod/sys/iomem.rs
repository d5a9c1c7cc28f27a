// SPDX-License-Identifier: GPL-2.0

//! The physical address map, and kernel mappings of what is not RAM.

use super::shim;
use core::ptr::NonNull;
use kernel::{
    bindings,
    prelude::*, //
};

/// How the CPU caches a mapping.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cache {
    Uncached,
    WriteCombined,
    WriteBack,
}

impl Cache {
    /// Decodes page table flags under Linux's PAT layout. Write-through and write-protected, which
    /// no BAR mapping uses, pass for their stricter neighbours.
    pub(super) fn from_protection(flags: u64) -> Self {
        const PWT: u64 = 1 << 3;
        const PCD: u64 = 1 << 4;
        if flags & PCD != 0 {
            Self::Uncached
        } else if flags & PWT != 0 {
            Self::WriteCombined
        } else {
            Self::WriteBack
        }
    }
}

fn intersects(start: u64, length: u64, flags: u32, descriptor: u32) -> u32 {
    // SAFETY: No requirements.
    let found = unsafe {
        bindings::region_intersects(start, length as usize, flags as usize, descriptor as usize)
    };
    found as u32
}

/// Whether the range is system RAM; `None` if only a part is.
pub(crate) fn is_ram(start: u64, length: u64) -> Option<bool> {
    let last = start.saturating_add(length).saturating_sub(1);
    // SAFETY: None of the three has requirements.
    let (found, has_pages) = unsafe {
        (
            shim::shim_intersects_ram(start, length) as u32,
            shim::shim_phys_has_page(start) && shim::shim_phys_has_page(last),
        )
    };
    match found {
        bindings::REGION_DISJOINT => Some(false),
        bindings::REGION_INTERSECTS if has_pages => Some(true),
        _ => None,
    }
}

/// Whether firmware or `memmap=` has set the range aside, so that no device is ever placed there.
pub(crate) fn is_reserved(start: u64, length: u64) -> bool {
    [
        bindings::IORES_DESC_RESERVED,
        bindings::IORES_DESC_SOFT_RESERVED,
        bindings::IORES_DESC_PERSISTENT_MEMORY_LEGACY,
    ]
    .into_iter()
    .any(|kind| {
        intersects(start, length, bindings::IORESOURCE_MEM, kind) == bindings::REGION_INTERSECTS
    })
}

const CLAIMED: u32 = bindings::IORESOURCE_MEM | bindings::IORESOURCE_BUSY;

/// Whether a driver has requested any of the range.
pub(crate) fn is_claimed(start: u64, length: u64) -> bool {
    intersects(start, length, CLAIMED, bindings::IORES_DESC_NONE) != bindings::REGION_DISJOINT
}

/// Whether a driver has requested any of the range and barred user space from it.
pub(crate) fn is_exclusive(start: u64, length: u64) -> bool {
    let flags = CLAIMED | bindings::IORESOURCE_EXCLUSIVE;
    intersects(start, length, flags, bindings::IORES_DESC_NONE) != bindings::REGION_DISJOINT
}

/// Where RAM is in the kernel's direct map.
pub(crate) fn direct_map_address(physical: u64) -> u64 {
    // SAFETY: This is arithmetic only.
    unsafe { shim::shim_phys_to_virt(physical) as u64 }
}

/// Copies from a kernel address of RAM, or of a device. A NIC may be writing there meanwhile.
pub(crate) fn copy_from(address: u64, ram: bool, out: &mut [u8]) {
    let (to, from) = (out.as_mut_ptr().cast(), address as *const c_void);
    // SAFETY: `out` is writable for its length, and the region keeps the other side mapped.
    unsafe {
        if ram {
            bindings::memcpy(to, from, out.len());
        } else {
            shim::shim_copy_from_io(to, from, out.len());
        }
    }
}

/// The reverse of [`copy_from`]. The stores have left the CPU when it returns.
pub(crate) fn copy_to(address: u64, ram: bool, data: &[u8]) {
    let (to, from) = (address as *mut c_void, data.as_ptr().cast());
    // SAFETY: `data` is readable for its length, and the region keeps the other side mapped.
    unsafe {
        if ram {
            bindings::memcpy(to, from, data.len());
        } else {
            shim::shim_copy_to_io(to, from, data.len());
        }
    }
    flush_writes();
}

/// Sends the CPU's pending write-combined stores on their way.
pub(crate) fn flush_writes() {
    // SAFETY: No requirements.
    unsafe { shim::shim_flush_writes() };
}

/// A kernel mapping of device memory. It also reserves the range's cache mode, which user mappings
/// of the range then follow.
///
/// # Invariants
///
/// The pointer came from `ioremap` and is still mapped.
pub(crate) struct IoMapping(NonNull<c_void>);

// SAFETY: Any thread may unmap it.
unsafe impl Send for IoMapping {}
// SAFETY: The methods only read the page tables.
unsafe impl Sync for IoMapping {}

impl IoMapping {
    /// The range must not be RAM. Fails if memory is short, or its cache mode is taken.
    pub(crate) fn new(start: u64, length: u64, cache: Cache) -> Option<Self> {
        let remap = match cache {
            Cache::Uncached => bindings::ioremap,
            Cache::WriteCombined => bindings::ioremap_wc,
            Cache::WriteBack => bindings::ioremap_cache,
        };
        // SAFETY: Mapping touches nothing, and Rust never dereferences the result.
        NonNull::new(unsafe { remap(start, length as usize) }).map(Self)
    }

    pub(crate) fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    /// The mode obtained, which an earlier mapping of the range may have decided.
    pub(crate) fn cache(&self) -> Cache {
        // SAFETY: By the invariant the address has a page table entry.
        Cache::from_protection(unsafe { shim::shim_kernel_protection(self.0.as_ptr()) })
    }
}

impl Drop for IoMapping {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::iounmap(self.0.as_ptr()) };
    }
}
