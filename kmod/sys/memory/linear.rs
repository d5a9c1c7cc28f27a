// SPDX-License-Identifier: GPL-2.0

//! One run of kernel addresses for frames of RAM, which drivers that import a dma-buf ask for.

use super::{cache::Cache, frames::Frames, vmap::Vmap};
use crate::{
    allocation::charged,
    extent::{Extent, Position},
    sys::shim,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// One mapping of all of a region, for all its exports: each takes page tables that are charged to
/// nobody, and that x86 never frees. It is made on first use, since a NIC needs none.
#[pin_data]
pub(crate) struct LinearMappings {
    /// Of the frames, and of the frames followed by themselves.
    #[pin]
    laps: Mutex<[Option<Vmap>; 2]>,
    frames: Frames,
    cached: bool,
}

impl LinearMappings {
    pub(crate) fn new(frames: Frames, cache: Cache) -> Result<Arc<Self>> {
        if !frames.is_ram() || !frames.is_writable() {
            return Err(EINVAL);
        }
        let mappings = pin_init!(Self {
            laps <- new_mutex!([None, None], "peermem linear mappings"),
            frames,
            cached: cache.agrees_with_direct_map(),
        });
        Arc::pin_init(mappings, charged())
    }
}

/// A part of some [`LinearMappings`]. The offsets may go round the frames once more.
pub(crate) struct LinearView {
    pub(crate) mappings: Arc<LinearMappings>,
    pub(crate) offsets: Extent,
}

impl LinearView {
    /// Once this has succeeded, the address can always be had.
    pub(crate) fn prepare(&self) -> Result {
        self.address().map(drop)
    }

    /// The frames that its offsets lie in, unless their pages would be mapped in another cache mode.
    pub(in crate::sys) fn cached_frames(&self) -> Result<Option<Frames>> {
        let LinearMappings { frames, cached, .. } = &*self.mappings;
        let frames = cached.then(|| frames.reaching_to(self.offsets.end()));
        Ok(frames.transpose()?)
    }

    /// Valid until the view is dropped.
    pub(in crate::sys) fn address(&self) -> Result<*mut c_void> {
        let LinearMappings { frames, cached, .. } = &*self.mappings;
        let first = frames.extents().slice(self.offsets).next();
        let all = first.filter(|first| first.length() == self.offsets.length());
        if let Some(all) = all.filter(|_| *cached) {
            // SAFETY: This is arithmetic only.
            return Ok(unsafe { shim::shim_phys_to_virt(all.start().get()) });
        }
        let mut laps = self.mappings.laps.lock();
        let [once, twice] = &mut *laps;
        let slot = match self.offsets.end() <= frames.extents().length() {
            true => once,
            false => twice,
        };
        let frames = frames.reaching_to(self.offsets.end())?;
        let whole = Extent::new(0, frames.extents().length());
        let whole = whole.filter(|it| it.contains(self.offsets)).ok_or(EINVAL)?;
        let mapping = match slot.take() {
            Some(mapping) => mapping,
            None => Vmap::new(&frames, whole, *cached)?,
        };
        let start = slot.insert(mapping).address.as_ptr();
        Ok(start.wrapping_byte_add(self.offsets.start() as usize))
    }
}
