// SPDX-License-Identifier: GPL-2.0

//! Regions: memory that the module holds, and so can map into processes, export and publish.

use super::{
    core::{Core, Draft},
    holders::Listener,
    registry::{Listing, Registry},
    status::Name,
};
use crate::{
    address::UserAddr,
    allocation::charged,
    extent::Extent,
    refusal::Outcome,
    sys::{
        anchor::Anchor,
        linear::LinearView,
        mm::{self, Vma},
        pager::{Fault, Inserted, Operations, Pager},
    },
};
use core::ops::Deref;
use kernel::{mm::virt::VmaNew, prelude::*, static_lock_class, sync::Arc};

/// Shared by a region's handles, mappings, MRs, dma-bufs and node. When the last lets go, the
/// memory goes back.
pub(crate) struct Region {
    listing: Listing,
    anchor: Arc<Anchor>,
}

impl Deref for Region {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.listing.core
    }
}

static OPERATIONS: Operations<Region> = Operations::new();

impl Region {
    pub(crate) fn new(registry: &Arc<Registry>, draft: Draft) -> Outcome<Arc<Self>> {
        let anchor = Anchor::new(&registry.commons.anchors, draft.frames.clone())?;
        let class = (c"peermem region", static_lock_class!());
        let listing = Listing::new(registry, draft, class, Some(Listener::Cpu(anchor.clone())))?;
        Ok(Arc::new(Self { listing, anchor }, charged())?)
    }

    pub(crate) fn anchor(&self) -> &Anchor {
        &self.anchor
    }

    /// Its description, which does not hold it.
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.listing.core
    }

    /// For a pinned export, which keeps the memory for as long as it has the view.
    pub(crate) fn linear_view(&self, offsets: Extent) -> Outcome<LinearView> {
        let mappings = self.linear_mappings()?;
        Ok(LinearView { mappings, offsets })
    }

    pub(crate) fn set_name(&self, name: Name) {
        self.listing.core.set_name(name);
    }

    /// Sets up a user mapping.
    pub(crate) fn mmap(this: &Arc<Self>, vma: &VmaNew, writable: bool) -> Result {
        if mm::file_range(vma).is_none_or(|offsets| offsets.end() > this.length) {
            return Err(EINVAL);
        }
        this.check_usable()?;
        vma.try_clear_mayexec().map_err(|_| EACCES)?;
        if !writable {
            vma.try_clear_maywrite().map_err(|_| EACCES)?;
        }
        this.anchor.prepare(vma, this.memory.cache)?;
        OPERATIONS.install(vma, this.clone());
        Ok(())
    }

    /// The region behind `address`, and the offset in it, if `vma` is one of our mappings.
    pub(crate) fn behind(vma: Vma<'_>, address: UserAddr) -> Option<(Arc<Self>, u64)> {
        OPERATIONS.recognise(vma, address)
    }
}

impl Pager for Region {
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted> {
        self.check_usable().ok()?;
        self.anchor.fill(fault)
    }
}
