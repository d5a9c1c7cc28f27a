// SPDX-License-Identifier: GPL-2.0

//! x86-64: its page table bits, and its cache modes under Linux's layout of the PAT.

use super::protection::Protection;
use crate::{
    range::PAGE_SIZE,
    sys::{memory::cache::Cache, shim},
};
use kernel::prelude::*;

const PRESENT: u64 = 1 << 0;
const WRITE_THROUGH: u64 = 1 << 3;
const CACHE_DISABLED: u64 = 1 << 4;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;

impl Protection {
    /// Write-through and write-protected, which no BAR mapping uses, pass for their stricter
    /// neighbours.
    pub(crate) fn cache(self) -> Cache {
        if self.0 & CACHE_DISABLED != 0 {
            Cache::Uncached
        } else if self.0 & WRITE_THROUGH != 0 {
            Cache::WriteCombined
        } else {
            Cache::WriteBack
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
        /// One branch for so many entries halves the cost of a long run.
        const BATCH: usize = 8;
        // The address in an entry that the hardware must not use is inverted. Under Xen's
        // paravirtualization it is the host's.
        // SAFETY: No requirements.
        if self.0 & PRESENT == 0 || unsafe { shim::shim_is_xen_pv() } {
            return 0;
        }
        let difference = |index: usize| {
            let distance = (index as u64).wrapping_add(1).wrapping_mul(PAGE_SIZE);
            later(index).0 ^ self.0.wrapping_add(distance)
        };
        let is_alike = |difference: u64| difference & !(ACCESSED | DIRTY) == 0;
        let batch_is_alike = |batch: &usize| {
            let indexes = (0..BATCH).map(|index| batch.wrapping_mul(BATCH).wrapping_add(index));
            is_alike(indexes.fold(0, |bits, index| bits | difference(index)))
        };
        let batches = count / BATCH;
        let alike = (0..batches).find(|batch| !batch_is_alike(batch));
        (alike.unwrap_or(batches).wrapping_mul(BATCH)..count)
            .find(|index| !is_alike(difference(*index)))
            .unwrap_or(count)
    }
}

/// The firmware's memory type ranges keep a BAR from being cached, whatever the page tables say.
pub(crate) fn effective_bar_cache(mapped: Cache) -> Cache {
    match mapped {
        Cache::WriteBack => Cache::Uncached,
        other => other,
    }
}

/// The mode of a mapping from `ioremap`, which an earlier mapping of the range may have decided.
///
/// # Safety
///
/// `address` is mapped in the kernel's address space.
pub(in crate::sys) unsafe fn remapped_cache(address: *const c_void, _wanted: Cache) -> Cache {
    // SAFETY: By the caller's promise the address has a page table entry.
    Protection(unsafe { shim::shim_kernel_protection(address) }).cache()
}

/// False if the DMA API has decrypted this page of its own, as it does in a confidential guest.
///
/// # Safety
///
/// `address` is mapped in the kernel's address space.
pub(in crate::sys) unsafe fn is_still_encrypted(address: *const c_void) -> bool {
    // SAFETY: By the caller's promise the address has a page table entry.
    Protection(unsafe { shim::shim_kernel_protection(address) }).is_encrypted_like_ram()
}
