// SPDX-License-Identifier: GPL-2.0

//! arm64: its page table bits and memory types.
//!
//! Nothing but the page table entry decides how an access is cached. Unlike x86, the kernel keeps
//! no record of a range's mode, so each mapping gets the mode that it asks for.

use super::protection::Protection;
use crate::sys::{memory::cache::Cache, shim};
use kernel::prelude::*;

impl Protection {
    /// Normal memory that is not cached is what Linux calls write-combined. The other types are
    /// Device memory, where an unaligned access faults.
    pub(crate) fn cache(self) -> Cache {
        // SAFETY: The statics are constant.
        let (kind, cached, combined) = unsafe {
            (
                self.0 & shim::shim_pte_memory_type,
                [shim::shim_pte_normal, shim::shim_pte_normal_tagged],
                shim::shim_pte_normal_uncached,
            )
        };
        if cached.contains(&kind) {
            Cache::WriteBack
        } else if kind == combined {
            Cache::WriteCombined
        } else {
            Cache::Uncached
        }
    }
}

/// An entry of the lowest level.
#[derive(Clone, Copy)]
pub(in crate::sys) struct PageTableEntry(pub(in crate::sys) u64);

impl PageTableEntry {
    /// How many of the `count` entries after this one map the pages that follow, in the same way.
    /// `later` reads one of them.
    pub(in crate::sys) fn count_successors(
        self,
        count: usize,
        later: impl Fn(usize) -> Self,
    ) -> usize {
        // The read-only bit only marks a clean page. The right to write has a bit of its own.
        // SAFETY: The statics are constant.
        let (valid, usage) = unsafe { (shim::shim_pte_valid, shim::shim_pte_usage) };
        if self.0 & valid == 0 {
            return 0;
        }
        let mut expected = self.0 | usage;
        let differs = |index: &usize| {
            // The top bits of a 52-bit address lie apart from the rest, so adding will not do.
            // SAFETY: This is arithmetic only.
            expected = unsafe { shim::shim_pte_of_next_page(expected) };
            later(*index).0 | usage != expected
        };
        (0..count).find(differs).unwrap_or(count)
    }
}

/// A BAR is cached as its mapping says.
pub(crate) fn effective_bar_cache(mapped: Cache) -> Cache {
    mapped
}

/// The mode of a mapping from `ioremap`.
///
/// # Safety
///
/// `_address` is mapped in the kernel's address space.
pub(in crate::sys) unsafe fn remapped_cache(_address: *const c_void, wanted: Cache) -> Cache {
    wanted
}

/// False if the DMA API has decrypted this page of its own. It does so to all of them in a realm.
///
/// # Safety
///
/// `_address` is mapped in the kernel's address space.
pub(in crate::sys) unsafe fn is_still_encrypted(_address: *const c_void) -> bool {
    // SAFETY: No requirements.
    !unsafe { shim::shim_memory_is_encrypted() }
}
