// SPDX-License-Identifier: GPL-2.0

//! x86-64: its page table bits, and its cache modes under Linux's layout of the PAT.

use crate::{
    range::PAGE_SIZE,
    sys::{cache::Cache, shim},
};
use kernel::prelude::*;

pub(crate) const HUGE_PAGE_ORDER: u32 = 9;

const PRESENT: u64 = 1 << 0;
const WRITE_THROUGH: u64 = 1 << 3;
const CACHE_DISABLED: u64 = 1 << 4;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;

/// The flags of a page table entry.
#[derive(Clone, Copy)]
pub(crate) struct Protection(pub(in crate::sys) u64);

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

    /// Whether the direct map would show the same bytes, on a machine that encrypts memory.
    pub(crate) fn is_encrypted_like_ram(self) -> bool {
        // SAFETY: This is arithmetic only.
        let encryption_bits = |flags: u64| flags ^ unsafe { shim::shim_pgprot_decrypted(flags) };
        // SAFETY: No requirements.
        let direct_map = unsafe { shim::shim_direct_map_protection() };
        encryption_bits(self.0) == encryption_bits(direct_map)
    }
}

/// An entry of the lowest level.
#[derive(Clone, Copy)]
pub(in crate::sys) struct PageTableEntry(pub(in crate::sys) u64);

impl PageTableEntry {
    /// How many of `later` map the pages that follow this one's, in the same way.
    pub(in crate::sys) fn count_successors(self, later: impl Iterator<Item = Self>) -> usize {
        // The address in an entry that the hardware must not use is inverted.
        if self.0 & PRESENT == 0 {
            return 0;
        }
        let mut expected = self.0 | ACCESSED | DIRTY;
        let follows = |entry: &Self| {
            expected = expected.wrapping_add(PAGE_SIZE);
            entry.0 | ACCESSED | DIRTY == expected
        };
        later
            .take_while(follows)
            .fold(0, |count, _| count.wrapping_add(1))
    }
}

/// The firmware's memory type ranges keep a BAR from being cached, whatever the page tables say.
pub(crate) fn effective_bar_cache(mapped: Cache) -> Cache {
    match mapped {
        Cache::WriteBack => Cache::Uncached,
        other => other,
    }
}

/// How the kernel maps `address`.
///
/// # Safety
///
/// `address` is mapped in the kernel's address space.
pub(in crate::sys) unsafe fn kernel_protection(address: *const c_void) -> Protection {
    // SAFETY: By the caller's promise the address has a page table entry.
    Protection(unsafe { shim::shim_kernel_protection(address) })
}

/// Sends the CPU's pending write-combined stores on their way.
pub(crate) fn flush_writes() {
    // SAFETY: No requirements.
    unsafe { shim::shim_flush_writes() };
}
