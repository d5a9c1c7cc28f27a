// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells device memory from ordinary memory, for the latter in one system call.

use std::ops::Range;

use peermem_core::address_space::has_device_memory;

/// Whether the kernel can pin both ends of `range`, as it must to find a futex there.
pub fn is_pinnable(range: &Range<u64>) -> bool {
    let [first, last] = [range.start, range.end.saturating_sub(1)].map(|address| address & !3);
    // SAFETY: It wakes and moves no waiter, and touches neither word.
    unsafe { libc::syscall(libc::SYS_futex, first, libc::FUTEX_REQUEUE, 0, 0usize, last) >= 0 }
}

/// Not all that cannot be pinned is: some is unmapped, or read-only.
pub fn is_in(range: Range<u64>) -> bool {
    has_device_memory(range).unwrap_or(false)
}
