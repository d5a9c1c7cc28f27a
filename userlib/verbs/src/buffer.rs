// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registered host memory that safe code can use.

use crate::{Access, Error, Local, MemoryRegion, ProtectionDomain, Remote, Result};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::{
    ffi::c_void,
    num::NonZeroUsize,
    ptr::NonNull,
    sync::{Mutex, PoisonError},
};

/// Pages of their own. If deregistration fails the NIC keeps them pinned, and cannot reach
/// whatever is later put at their address.
struct Pages {
    start: NonNull<c_void>,
    length: NonZeroUsize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Pages {}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no reference points into it.
        let _ = unsafe { munmap(self.start, self.length.get()) };
    }
}

/// Zeroed, page-aligned host memory with its registration. Bytes are copied in and out, because
/// a NIC may change them at any moment.
pub struct Buffer {
    // Deregistered before it is unmapped.
    region: MemoryRegion,
    pages: Mutex<Pages>,
    length: usize,
}

impl Buffer {
    /// Allocates `length` bytes and registers them for reads and writes, and for atomics where the
    /// device has them.
    pub fn new(domain: &ProtectionDomain, length: usize) -> Result<Self> {
        let mapped = NonZeroUsize::new(length).unwrap_or(NonZeroUsize::MIN);
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { mmap_anonymous(None, mapped, protection, MapFlags::MAP_PRIVATE) }
            .map_err(|_| Error::last("mmap"))?;
        let pages = Pages {
            start,
            length: mapped,
        };
        let access = Access::widest(&domain.device().attributes()?);
        let address = start.as_ptr().cast();
        // SAFETY: the pages outlive the MR, and are only ever reached through raw pointers.
        let region = unsafe { MemoryRegion::register(domain, address, length, access) }?;
        Ok(Self {
            region,
            pages: Mutex::new(pages),
            length,
        })
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether the length is zero.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Copies `bytes` in at `offset`.
    ///
    /// # Panics
    ///
    /// If they reach past the end.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.with(offset, bytes.len(), |start| {
            // SAFETY: the range is in bounds, and no slice can point into the buffer.
            unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
        });
    }

    /// Copies out `length` bytes at `offset`.
    ///
    /// # Panics
    ///
    /// If they reach past the end.
    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        self.with(offset, length, |start| {
            let mut bytes = vec![0; length];
            // SAFETY: the range is in bounds, and `bytes` is a new allocation of its length.
            unsafe { start.copy_to_nonoverlapping(bytes.as_mut_ptr(), length) };
            bytes
        })
    }

    /// See [`MemoryRegion::local`].
    pub fn local(&self, offset: usize, length: usize) -> Local {
        self.region.local(offset, length)
    }

    /// See [`MemoryRegion::remote`].
    pub fn remote(&self, offset: usize) -> Remote {
        self.region.remote(offset)
    }

    /// Checks the range, and keeps other threads out while `copy` runs.
    fn with<T>(&self, offset: usize, length: usize, copy: impl FnOnce(*mut u8) -> T) -> T {
        assert!(
            offset <= self.length && length <= self.length - offset,
            "{length} bytes at {offset} do not fit in a buffer of {}",
            self.length
        );
        let pages = self.pages.lock().unwrap_or_else(PoisonError::into_inner);
        copy(pages.start.as_ptr().cast::<u8>().wrapping_add(offset))
    }
}
