// SPDX-License-Identifier: MIT OR Apache-2.0

//! Running out of memory as an error, not an abort.

use std::alloc::{GlobalAlloc, Layout, System};

use nix::libc;

/// A region file within the size limit can still need more memory than the process may have.
pub struct ExitOnFailure;

fn check(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        let message = b"peermem: out of memory; raise this process's memory limit, \
                        or split a large region file into several\n";
        // Neither call allocates or unwinds.
        let _ = nix::unistd::write(std::io::stderr(), message);
        // SAFETY: It has no preconditions.
        unsafe { libc::_exit(1) }
    }
    memory
}

// SAFETY: Every call goes to the system's allocator unchanged, and none unwinds.
unsafe impl GlobalAlloc for ExitOnFailure {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller makes the same promises.
        check(unsafe { System.alloc(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller makes the same promises.
        check(unsafe { System.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: The caller makes the same promises.
        unsafe { System.dealloc(memory, layout) }
    }
}
