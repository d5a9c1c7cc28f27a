// SPDX-License-Identifier: GPL-2.0

//! Regions: memory that the module holds, and so can map into processes, export and publish.

use super::{
    holders::Listener,
    registry::{Listing, Registry},
    revocable::{Draft, RevocableMemory},
    status::Name,
};
use crate::{
    address::UserAddr,
    allocation::charged,
    extent::Extent,
    refusal::Outcome,
    rights::Rights,
    sys::{
        memory::linear::LinearView,
        mm::{
            self,
            cpu_access::CpuAccess,
            pager::{Fault, Inserted, Operations, Pager},
            Vma,
        },
    },
};
use core::ops::Deref;
use kernel::{mm::virt::VmaNew, prelude::*, static_lock_class, sync::Arc};

/// Shared by a region's handles, mappings, MRs, dma-bufs and node. When the last lets go, the
/// memory goes back.
pub(crate) struct Region {
    listing: Listing,
    cpu_access: Arc<CpuAccess>,
}

impl Deref for Region {
    type Target = RevocableMemory;

    fn deref(&self) -> &RevocableMemory {
        &self.listing.revocable
    }
}

static OPERATIONS: Operations<Region> = Operations::new();
/// The same, and its address marks a mapping that carries the right to pin.
static PINNING_OPERATIONS: Operations<Region> = Operations::new();

impl Region {
    pub(crate) fn new(registry: &Arc<Registry>, draft: Draft) -> Outcome<Arc<Self>> {
        let cpu_access = CpuAccess::new(&registry.services.inodes, draft.frames.clone())?;
        let class = (c"peermem region", static_lock_class!());
        let listing = Listing::new(
            registry,
            draft,
            class,
            Some(Listener::Cpu(cpu_access.clone())),
        )?;
        Ok(Arc::new(
            Self {
                listing,
                cpu_access,
            },
            charged(),
        )?)
    }

    pub(crate) fn cpu_access(&self) -> &CpuAccess {
        &self.cpu_access
    }

    /// Its description, which does not hold it.
    pub(crate) fn revocable(&self) -> &Arc<RevocableMemory> {
        &self.listing.revocable
    }

    /// For a pinned export, which keeps the memory for as long as it has the view.
    pub(crate) fn linear_view(&self, offsets: Extent) -> Outcome<LinearView> {
        let mappings = self.linear_mappings()?;
        Ok(LinearView { mappings, offsets })
    }

    pub(crate) fn set_name(&self, name: Name) {
        self.listing.revocable.set_name(name);
    }

    /// Sets up a user mapping.
    pub(crate) fn mmap(this: &Arc<Self>, vma: &VmaNew, rights: Rights) -> Result {
        if mm::file_range(vma).is_none_or(|offsets| offsets.end() > this.length) {
            return Err(EINVAL);
        }
        this.check_usable()?;
        vma.try_clear_mayexec().map_err(|_| EACCES)?;
        if !rights.allows(Rights::WRITE) {
            vma.try_clear_maywrite().map_err(|_| EACCES)?;
        }
        this.cpu_access.prepare(vma, this.memory.cache)?;
        let operations = match rights.allows(Rights::PIN) {
            true => &PINNING_OPERATIONS,
            false => &OPERATIONS,
        };
        operations.install(vma, this.clone());
        Ok(())
    }

    /// The region behind `address`, and the offset in it, if `vma` is one of our mappings.
    pub(crate) fn behind(vma: Vma<'_>, address: UserAddr) -> Option<(Arc<Self>, u64)> {
        [&PINNING_OPERATIONS, &OPERATIONS]
            .into_iter()
            .find_map(|operations| operations.recognise(vma, address))
    }

    /// Whether `vma` was made through a handle that may pin its region.
    pub(crate) fn may_pin(vma: Vma<'_>) -> bool {
        PINNING_OPERATIONS.serves(vma)
    }
}

impl Pager for Region {
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted> {
        self.check_usable().ok()?;
        self.cpu_access.fill(fault)
    }

    fn access(&self, offsets: Extent, buffer: &mut [u8], writes: bool) -> Result {
        self.check_usable()?;
        self.check_contains(offsets, false)?;
        match writes {
            true => self.write_step(offsets, buffer),
            false => self.read_step(offsets, buffer),
        }
    }
}
