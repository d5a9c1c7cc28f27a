// SPDX-License-Identifier: GPL-2.0

//! The default CMA area, on kernels that do not export its allocator.
//!
//! The DMA API takes from that area for a device that has none of its own. It falls back to
//! ordinary pages without a word, so each result is checked.

use crate::{
    range::PAGE_SHIFT,
    sys::{arch, shim},
};
use core::ptr::NonNull;
use kernel::{
    bindings,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

const DIRECTION: bindings::dma_data_direction = bindings::dma_data_direction::DMA_BIDIRECTIONAL;

/// Only an allocation can tell. An area that has served once is known to exist.
pub(in crate::sys) fn has_area() -> bool {
    static SEEN: Atomic<bool> = Atomic::new(false);
    if cfg!(CONFIG_DMA_CMA) && !SEEN.load(Relaxed) && Run::new(1, 0).is_some() {
        SEEN.store(true, Relaxed);
    }
    SEEN.load(Relaxed)
}

/// A device that is on no bus, and can address all memory.
///
/// # Invariants
///
/// The pointer came from `platform_device_alloc`.
struct Requester(NonNull<bindings::platform_device>);

impl Requester {
    fn new() -> Option<Self> {
        let name = c"peermem-cma".as_char_ptr();
        // SAFETY: The name is a C string.
        let raw = unsafe { bindings::platform_device_alloc(name, bindings::PLATFORM_DEVID_NONE) };
        let this = Self(NonNull::new(raw)?);
        // SAFETY: Nobody else sees the device.
        unsafe { (*this.as_raw()).coherent_dma_mask = u64::MAX };
        Some(this)
    }

    fn as_raw(&self) -> *mut bindings::device {
        // SAFETY: By the invariant.
        unsafe { &raw mut (*self.0.as_ptr()).dev }
    }
}

impl Drop for Requester {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::platform_device_put(self.0.as_ptr()) };
    }
}

/// # Invariants
///
/// The fields are the arguments and the results of a successful `dma_alloc_pages`.
pub(in crate::sys) struct Run {
    requester: Requester,
    pub(in crate::sys) first: NonNull<bindings::page>,
    bytes: usize,
    address: bindings::dma_addr_t,
}

// SAFETY: Any thread may release the run.
unsafe impl Send for Run {}
// SAFETY: It has no methods.
unsafe impl Sync for Run {}

impl Run {
    pub(in crate::sys) const COMES_ZEROED: bool = true;
    /// A single page never comes from CMA.
    pub(in crate::sys) const LEAST_PAGES: usize = 2;

    /// The kernel picks the alignment: that of the length, up to `CONFIG_CMA_ALIGNMENT`.
    pub(in crate::sys) fn new(pages: usize, _order: u32) -> Option<Self> {
        let bytes = pages.max(Self::LEAST_PAGES).checked_mul(1 << PAGE_SHIFT)?;
        let (requester, mut address) = (Requester::new()?, 0);
        // SAFETY: The static is constant, and the device is valid.
        let first = unsafe {
            let flags = bindings::GFP_KERNEL | bindings::__GFP_NOWARN | shim::shim_gfp_noretry;
            bindings::dma_alloc_pages(requester.as_raw(), bytes, &mut address, DIRECTION, flags)
        };
        let run = Self {
            requester,
            first: NonNull::new(first)?,
            bytes,
            address,
        };
        // SAFETY: The run has at least two pages, and is in the direct map.
        let (references, protection) = unsafe {
            let mapped = shim::shim_phys_to_virt(shim::shim_page_to_phys(first));
            (
                shim::shim_page_references(first, 1),
                arch::kernel_protection(mapped),
            )
        };
        // CMA counts a reference on each page, the page allocator only on the first. In a
        // confidential guest the DMA API decrypts the pages, unlike our mappings of them.
        (references != 0 && protection.is_encrypted_like_ram()).then_some(run)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let (device, first) = (self.requester.as_raw(), self.first.as_ptr());
        // SAFETY: By the invariant.
        unsafe { bindings::dma_free_pages(device, self.bytes, first, self.address, DIRECTION) };
    }
}
