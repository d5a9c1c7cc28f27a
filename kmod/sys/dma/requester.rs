// SPDX-License-Identifier: GPL-2.0

//! A device of our own, for the services of the DMA API that concern memory alone.

use core::ptr::NonNull;
use kernel::{bindings, error::to_result, prelude::*};

/// It is on no bus and behind no IOMMU, and can address all memory. Wherever a device can be
/// incoherent, this one is.
///
/// # Invariants
///
/// The pointer came from `platform_device_alloc`.
pub(in crate::sys) struct Requester(NonNull<bindings::platform_device>);

// SAFETY: The DMA API does its own locking.
unsafe impl Send for Requester {}
// SAFETY: As above.
unsafe impl Sync for Requester {}

impl Requester {
    pub(in crate::sys) fn new() -> Result<Self> {
        let name = c"peermem".as_char_ptr();
        // SAFETY: The name is a C string.
        let raw = unsafe { bindings::platform_device_alloc(name, bindings::PLATFORM_DEVID_NONE) };
        let this = Self(NonNull::new(raw).ok_or(ENOMEM)?);
        // SAFETY: Nobody else sees the device, and the name is a format without conversions.
        unsafe {
            (*raw).platform_dma_mask = u64::MAX;
            (*raw).dev.coherent_dma_mask = u64::MAX;
            // The DMA API's trace events show it.
            to_result(bindings::dev_set_name(this.as_raw(), name))?;
        }
        Ok(this)
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut bindings::device {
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
