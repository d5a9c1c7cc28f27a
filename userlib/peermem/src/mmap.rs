// SPDX-License-Identifier: MIT OR Apache-2.0

//! An owned shared mapping of a file.

use std::num::NonZeroUsize;
use std::{ffi::c_void, os::fd::AsFd, ptr::NonNull};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use crate::Cause;
use crate::error::Failure;

/// Invariant: `start` and `length` describe a mapping that only `drop` removes.
#[derive(Debug)]
pub(crate) struct Mmap {
    start: NonNull<c_void>,
    length: usize,
}

// SAFETY: A mapping belongs to the process, not to a thread.
unsafe impl Send for Mmap {}
// SAFETY: A shared reference gives out only the address.
unsafe impl Sync for Mmap {}

impl Mmap {
    pub fn new(
        file: impl AsFd,
        offset: u64,
        length: usize,
        writable: bool,
    ) -> Result<Self, Failure> {
        let nonzero =
            NonZeroUsize::new(length).ok_or_else(|| Failure::refused(Cause::ZeroLength, 0, 0))?;
        let mut protection = ProtFlags::PROT_READ;
        protection.set(ProtFlags::PROT_WRITE, writable);
        // SAFETY: The kernel picks the address, so no existing memory is affected.
        let start = unsafe {
            mmap(
                None,
                nonzero,
                protection,
                MapFlags::MAP_SHARED,
                file,
                offset as i64,
            )
        }?;
        Ok(Self { start, length })
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours by the invariant, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.start, self.length) };
    }
}

pub(crate) fn page_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}
