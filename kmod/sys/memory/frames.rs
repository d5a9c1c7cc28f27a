// SPDX-License-Identifier: GPL-2.0

//! Physical memory together with what keeps it there.

use crate::{
    address::PhysAddr,
    allocation::charged,
    extent::Position,
    range::{ExtentList, PAGE_SIZE},
    refusal::Outcome,
    sys::{shim, task},
};
use kernel::{prelude::*, sync::Arc};

/// The proof that every wrapper asks for before it maps memory. Each mapping keeps a clone, so the
/// owner is dropped, and the memory freed, only after the last mapping has ended.
///
/// # Invariants
///
/// The extents are whole pages on which no Rust object lives, and their [`Nature`] is as stated.
#[derive(Clone)]
pub(crate) struct Frames(Arc<Inner>);

#[derive(Clone, Copy)]
pub(crate) struct Nature {
    /// All of them are in the direct map. Otherwise none of them is RAM.
    pub(crate) ram: bool,
    /// Their owner allows writing.
    pub(crate) writable: bool,
}

impl Nature {
    pub(in crate::sys) const OWN_RAM: Self = Self {
        ram: true,
        writable: true,
    };
}

struct Inner {
    extents: ExtentList<PhysAddr>,
    nature: Nature,
    _owner: KBox<dyn Send + Sync>,
}

impl Frames {
    /// # Safety
    ///
    /// The invariants hold for as long as `owner` lives.
    pub(in crate::sys) unsafe fn owned_by(
        owner: impl Send + Sync + 'static,
        extents: ExtentList<PhysAddr>,
        nature: Nature,
    ) -> Result<Self> {
        let inner = Inner {
            extents,
            nature,
            _owner: KBox::new(owner, charged())?,
        };
        Ok(Self(Arc::new(inner, charged())?))
    }

    /// For memory that another driver owns. Nothing keeps that driver from freeing it, so no value
    /// can stand for it.
    ///
    /// # Safety
    ///
    /// The invariants hold whenever the frames are mapped: the caller maps them only while it will
    /// hear of their end, and by then has stopped every access through those mappings.
    pub(crate) unsafe fn unowned(extents: ExtentList<PhysAddr>, nature: Nature) -> Result<Self> {
        // SAFETY: The caller's promise takes the owner's place.
        unsafe { Self::owned_by((), extents, nature) }
    }

    /// The same frames. If they end before `end`, they are followed by themselves once more.
    pub(crate) fn reaching_to(&self, end: u64) -> Outcome<Self> {
        if end <= self.extents().length() {
            return Ok(self.clone());
        }
        let mut extents = ExtentList::new();
        for extent in (0..2).flat_map(|_| self.extents().iter()) {
            extents.push(extent.start(), extent.length())?;
        }
        // SAFETY: The clone keeps every one of them.
        Ok(unsafe { Self::owned_by(self.clone(), extents, self.0.nature) }?)
    }

    /// For RAM of our own whose pages others have seen. A socket can keep one after its I/O has ended.
    pub(crate) fn wait_for_borrowers(&self) {
        let extents = self.extents().iter().filter(|_| self.is_ram());
        for page in extents.flat_map(|extent| extent.cut_at_multiples(PAGE_SIZE)) {
            // SAFETY: RAM has pages, and `self` keeps them.
            while unsafe { shim::shim_block_references(page.start().get()) } > 1 {
                _ = task::nap(1);
            }
        }
    }

    pub(crate) fn extents(&self) -> &ExtentList<PhysAddr> {
        &self.0.extents
    }

    pub(crate) fn is_ram(&self) -> bool {
        self.0.nature.ram
    }

    pub(in crate::sys) fn is_writable(&self) -> bool {
        self.0.nature.writable
    }
}
