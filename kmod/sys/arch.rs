// SPDX-License-Identifier: GPL-2.0

//! All that depends on the processor's architecture.
//!
//! Each architecture has a Rust file and a C file in `arch/`, and provides the names below.

mod protection;
#[cfg_attr(CONFIG_X86_64, path = "arch/x86.rs")]
#[cfg_attr(CONFIG_ARM64, path = "arch/arm64.rs")]
mod this;

use super::shim;
use crate::range::{PAGE_SHIFT, PAGE_SIZE};

pub(crate) use protection::Protection;
pub(crate) use this::effective_bar_cache;
pub(super) use this::is_still_encrypted;
pub(super) use this::{remapped_cache, PageTableEntry};

/// A page table is one page of 8-byte entries.
pub(crate) const HUGE_PAGE_ORDER: u32 = PAGE_SHIFT - 3;

/// What one page table of the lowest level maps.
pub(crate) const HUGE_PAGE_SIZE: u64 = PAGE_SIZE << HUGE_PAGE_ORDER;

/// Sends the CPU's pending write-combined stores on their way.
pub(crate) fn flush_writes() {
    // SAFETY: No requirements.
    unsafe { shim::shim_flush_writes() };
}
