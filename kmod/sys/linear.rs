// SPDX-License-Identifier: GPL-2.0

//! One run of kernel addresses for frames of RAM, which drivers that import a dma-buf ask for.

use super::{frames::Frames, shim, task};
use crate::{
    allocation::charged,
    extent::{Extent, Position},
    range::{PAGE_SHIFT, PAGE_SIZE},
    refusal::Outcome,
};
use core::ptr::NonNull;
use kernel::{bindings, new_mutex, prelude::*, sync::Mutex};

/// # Invariants
///
/// The pointer came from `vmap` and is still mapped.
struct Vmap(NonNull<c_void>);

// SAFETY: Any thread may unmap it.
unsafe impl Send for Vmap {}

impl Drop for Vmap {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::vunmap(self.0.as_ptr()) };
    }
}

/// # Invariants
///
/// The frames are writable RAM, and reach to the end of `offsets`.
#[pin_data]
pub(crate) struct LinearView {
    /// Made on first use, since its page tables are charged to nobody and a NIC needs none.
    #[pin]
    scattered: Mutex<Option<Vmap>>,
    frames: Frames,
    offsets: Extent,
}

impl LinearView {
    pub(crate) fn new(frames: Frames, offsets: Extent) -> Result<Pin<KBox<Self>>> {
        if !frames.is_ram() || !frames.is_writable() || offsets.end() > frames.extents().length() {
            return Err(EINVAL);
        }
        let view = pin_init!(Self {
            scattered <- new_mutex!(None, "peermem linear view"),
            frames,
            offsets,
        });
        KBox::pin_init(view, charged())
    }

    /// Valid until the view is dropped. Once this has succeeded, it always does.
    pub(super) fn address(&self) -> Result<*mut c_void> {
        let first = self.frames.extents().slice(self.offsets).next();
        if let Some(all) = first.filter(|first| first.length() == self.offsets.length()) {
            // SAFETY: This is arithmetic only.
            return Ok(unsafe { shim::shim_phys_to_virt(all.start().get()) });
        }
        let mut scattered = self.scattered.lock();
        let mapping = match scattered.take() {
            Some(mapping) => mapping,
            None => self.map().map_err(|refusal| refusal.errno)?,
        };
        Ok(scattered.insert(mapping).0.as_ptr())
    }

    fn map(&self) -> Outcome<Vmap> {
        let count = u32::try_from(self.offsets.length() >> PAGE_SHIFT).map_err(|_| ENOMEM)?;
        let mut pages = KVVec::with_capacity(count as usize, charged())?;
        for extent in self.frames.extents().slice(self.offsets) {
            task::reschedule();
            for page in extent.cut_at_multiples(PAGE_SIZE) {
                // SAFETY: This is arithmetic only.
                let page = unsafe { shim::shim_phys_to_page(page.start().get()) };
                pages.push(page, charged())?;
            }
        }
        // SAFETY: By the invariant these are `count` pages of RAM, and `frames` outlives the mapping.
        let address = unsafe { shim::shim_vmap(pages.as_mut_ptr(), count) };
        Ok(Vmap(NonNull::new(address).ok_or(ENOMEM)?))
    }
}
