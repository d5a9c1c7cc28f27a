// SPDX-License-Identifier: MIT OR Apache-2.0

//! All that the library does differently on each CPU architecture.

use std::sync::atomic::{Ordering, fence};

/// The most that one load or store can move. Without AVX, x86 moves it in two halves.
#[cfg(target_arch = "x86_64")]
pub(crate) type Vector = std::arch::x86_64::__m256i;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) type Vector = u128;

/// Runs `work` with the instructions that move a whole [`Vector`], if it is inlined here.
#[inline(always)]
pub(crate) fn with_vectors(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx") {
        #[target_feature(enable = "avx")]
        unsafe fn with_avx(work: impl FnOnce()) {
            work();
        }
        // SAFETY: The CPU has the feature.
        return unsafe { with_avx(work) };
    }
    work();
}

/// Makes this thread's earlier stores leave the CPU, write-combined ones included.
pub(crate) fn drain_writes() {
    // A compiler may make the portable fence a locked instruction, which is not documented to
    // order every kind of write-combined access.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: Every x86-64 CPU has the instruction.
    unsafe {
        std::arch::x86_64::_mm_mfence();
    }
    // The portable fence is a DMB of the inner shareable domain, which orders accesses only as other
    // CPUs see them. A DSB of the whole system waits until they are complete.
    #[cfg(target_arch = "aarch64")]
    // SAFETY: The instruction is unprivileged, and changes no state.
    unsafe {
        std::arch::asm!("dsb sy", options(nostack, preserves_flags));
    }
    fence(Ordering::SeqCst);
}
