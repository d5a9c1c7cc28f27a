// SPDX-License-Identifier: GPL-2.0

//! All that depends on the processor's architecture.
//!
//! Each architecture has a Rust file and a C file in `arch/`, and provides the names below.

#[cfg(CONFIG_X86_64)]
#[path = "arch/x86.rs"]
mod this;

#[cfg(not(CONFIG_X86_64))]
compile_error!("peermem supports x86-64 only");

pub(crate) use this::{effective_bar_cache, flush_writes, Protection, HUGE_PAGE_ORDER};
pub(super) use this::{kernel_protection, PageTableEntry};

/// What one page table of the lowest level maps.
pub(crate) const HUGE_PAGE_SIZE: u64 = crate::range::PAGE_SIZE << HUGE_PAGE_ORDER;
