// SPDX-License-Identifier: GPL-2.0

//! A kernel mapping of RAM besides the direct map: contiguous, and if need be not cached.

use super::frames::Frames;
use crate::{
    extent::{Extent, Position},
    range::{PAGE_SHIFT, PAGE_SIZE},
    sys::{shim, task},
};
use core::ptr::NonNull;
use kernel::{bindings, prelude::*};

/// # Invariants
///
/// `address` came from `vmap` of `_frames`, and is still mapped.
pub(in crate::sys) struct Vmap {
    pub(in crate::sys) address: NonNull<c_void>,
    _frames: Frames,
}

// SAFETY: Any thread may unmap it.
unsafe impl Send for Vmap {}
// SAFETY: It has no methods.
unsafe impl Sync for Vmap {}

impl Vmap {
    /// `offsets` is whole pages.
    pub(in crate::sys) fn new(frames: &Frames, offsets: Extent, cached: bool) -> Result<Self> {
        if !frames.is_ram() || offsets.end() > frames.extents().length() {
            return Err(EINVAL);
        }
        // The list is not charged. It is freed at once, and a capture driver warns when `vmap` fails.
        let flags = GFP_KERNEL | __GFP_NOWARN;
        let mut pages = KVVec::with_capacity((offsets.length() >> PAGE_SHIFT) as usize, flags)?;
        for extent in frames.extents().slice(offsets) {
            task::reschedule();
            for page in extent.cut_at_multiples(PAGE_SIZE) {
                // SAFETY: This is arithmetic only.
                let page = unsafe { shim::shim_phys_to_page(page.start().get()) };
                pages.push(page, flags)?;
            }
        }
        let count = u32::try_from(pages.len()).map_err(|_| ENOMEM)?;
        // SAFETY: These are `count` pages of RAM, which the frames keep.
        let address = unsafe { shim::shim_vmap(pages.as_mut_ptr(), count, cached) };
        Ok(Self {
            address: NonNull::new(address).ok_or(ENOMEM)?,
            _frames: frames.clone(),
        })
    }
}

impl Drop for Vmap {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::vunmap(self.address.as_ptr()) };
    }
}
