// SPDX-License-Identifier: MIT OR Apache-2.0

//! All that the library does differently on each CPU architecture.

use std::sync::atomic::{Ordering, fence};

/// Makes this thread's earlier stores leave the CPU, write-combined ones included.
pub(crate) fn drain_writes() {
    // A compiler may make the portable fence a locked instruction, which is not documented to
    // order every kind of write-combined access.
    #[cfg(target_arch = "x86_64")]
    // SAFETY: Every x86-64 CPU has the instruction.
    unsafe {
        std::arch::x86_64::_mm_mfence();
    }
    fence(Ordering::SeqCst);
}
