// SPDX-License-Identifier: GPL-2.0

//! One run of kernel addresses for frames of RAM, which drivers that import a dma-buf ask for.

use super::{cache::Cache, frames::Frames, shim, vmap::Vmap};
use crate::{
    allocation::charged,
    extent::{Extent, Position},
};
use kernel::{new_mutex, prelude::*, sync::Mutex};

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
    cached: bool,
}

impl LinearView {
    pub(crate) fn new(frames: Frames, offsets: Extent, cache: Cache) -> Result<Pin<KBox<Self>>> {
        if !frames.is_ram() || !frames.is_writable() || offsets.end() > frames.extents().length() {
            return Err(EINVAL);
        }
        let view = pin_init!(Self {
            scattered <- new_mutex!(None, "peermem linear view"),
            frames,
            offsets,
            cached: cache.agrees_with_direct_map(),
        });
        KBox::pin_init(view, charged())
    }

    /// Valid until the view is dropped. Once this has succeeded, it always does.
    pub(super) fn address(&self) -> Result<*mut c_void> {
        let first = self.frames.extents().slice(self.offsets).next();
        let all = first.filter(|first| first.length() == self.offsets.length());
        if let Some(all) = all.filter(|_| self.cached) {
            // SAFETY: This is arithmetic only.
            return Ok(unsafe { shim::shim_phys_to_virt(all.start().get()) });
        }
        let mut scattered = self.scattered.lock();
        let mapping = match scattered.take() {
            Some(mapping) => mapping,
            None => Vmap::new(&self.frames, self.offsets, self.cached)?,
        };
        Ok(scattered.insert(mapping).address.as_ptr())
    }
}
