// SPDX-License-Identifier: GPL-2.0

//! Keeping a region alive, and mapping it into processes.

use super::{quota::Charge, Region};
use crate::{
    extent::Extent,
    sys::{
        mm::Vma,
        pager::{self, Fault, Inserted, Operations, Pager},
        trace, PAGE_SIZE,
    },
    uapi,
};
use core::ops::Deref;
use kernel::{
    mm::virt::VmaNew,
    prelude::*,
    sync::Arc, //
};

pub(super) type Watch = Option<Arc<dyn Send + Sync>>;

/// Shared by a region's handles, mappings, MRs, dma-bufs and node. When the last lets go, so does
/// the region. That can sleep and can wait for MMU notifiers, which therefore never own one.
pub(crate) struct Held {
    pub(super) region: Arc<Region>,
    pub(super) _watch: Watch,
    pub(super) _charge: Charge,
}

impl Deref for Held {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.region
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // A pinned export is a holder, so there is none and this cannot fail.
        let _ = self.revoke(uapi::PEERMEM_REASON_NONE);
        self.registry.forget(self.id);
        trace::release(self.id);
    }
}

static OPERATIONS: Operations<Held> = Operations::new();

impl Held {
    pub(crate) fn region(&self) -> &Arc<Region> {
        &self.region
    }

    pub(super) fn check_usable(&self) -> Result {
        self.check_live()
            .and_then(|()| self.memory.check_still_there())
            .map_err(|refusal| refusal.errno)
    }

    /// Sets up a user mapping. It starts empty: a revocation cannot see a VMA before `mmap` has
    /// returned, so it would miss entries made here.
    pub(crate) fn mmap(this: &Arc<Self>, vma: &VmaNew, writable: bool) -> Result {
        if !this
            .anchor
            .as_ref()
            .is_some_and(|anchor| anchor.covers(vma))
        {
            return Err(ENODEV);
        }
        let (start, end) = (vma.start() as u64, vma.end() as u64);
        let offsets = Extent::new(pager::file_offset(vma, start), end.abs_diff(start));
        if offsets.is_none_or(|offsets| offsets.end() > this.length()) {
            return Err(EINVAL);
        }
        this.check_usable()?;
        vma.try_clear_mayexec().map_err(|_| EACCES)?;
        if !writable {
            vma.try_clear_maywrite().map_err(|_| EACCES)?;
        }
        pager::prepare_for_frames(vma, this.memory.cache)?;
        OPERATIONS.install(vma, this.clone());
        Ok(())
    }

    /// The region behind `address`, and the offset in it, if `vma` is one of our mappings.
    pub(crate) fn behind(vma: Vma<'_>, address: u64) -> Option<(Arc<Self>, u64)> {
        OPERATIONS.recognise(vma, address)
    }
}

impl Pager for Held {
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted> {
        let _gate = self.faults.lock();
        self.check_live().ok()?;
        fault.insert_frames(|offset| self.memory.extents.contiguous(offset, PAGE_SIZE))
    }
}
