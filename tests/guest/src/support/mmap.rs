// SPDX-License-Identifier: MIT OR Apache-2.0

//! Mappings that a test can cut up and rearrange.

use super::{HUGE_PAGE, load_signal, store_signal};
use nix::errno::Errno;
use nix::libc::{self, c_int, c_void};
use nix::sys::mman::{MapFlags, ProtFlags};
use nix::sys::signal::Signal;
use peermem::io::{copy_from_device, copy_to_device};
use peermem::{AddressExport, Adopted, Control, Options};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicUsize, Ordering};

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);
const ANONYMOUS: MapFlags = MapFlags::MAP_PRIVATE.union(MapFlags::MAP_ANONYMOUS);

/// A range of addresses that is never handed out again, and is far from where the kernel puts
/// mappings: nothing moves into a hole that a test makes. No reference ever points into it.
pub struct Mmap {
    address: usize,
    length: usize,
}

impl Mmap {
    /// Addresses with nothing mapped at them, aligned for huge pages.
    pub fn unmapped(length: usize) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0x2000_0000_0000);
        let stride = (length + 1).next_multiple_of(HUGE_PAGE);
        let address = NEXT.fetch_add(stride, Ordering::Relaxed);
        Self { address, length }
    }

    pub fn new(
        file: impl AsFd,
        offset: u64,
        length: usize,
        protection: ProtFlags,
        flags: MapFlags,
    ) -> nix::Result<Self> {
        let this = Self::unmapped(length);
        let source = (file.as_fd().as_raw_fd(), offset);
        this.map(0, length, protection, flags, source)?;
        Ok(this)
    }

    /// A readable and writable shared mapping.
    pub fn shared(file: impl AsFd, offset: u64, length: usize) -> nix::Result<Self> {
        Self::new(file, offset, length, READ_WRITE, MapFlags::MAP_SHARED)
    }

    /// Shared mappings of the first `length` bytes of `file`, side by side.
    pub fn repeated(file: impl AsFd, length: usize, copies: usize) -> nix::Result<Self> {
        let this = Self::unmapped(copies * length);
        for index in 0..copies {
            this.overlay(index * length, &file, 0, length)?;
        }
        Ok(this)
    }

    /// Ordinary private memory.
    pub fn anonymous(length: usize) -> nix::Result<Self> {
        let this = Self::unmapped(length);
        this.overlay_anonymous(0, length)?;
        Ok(this)
    }

    /// Puts a shared mapping of `file` in place of the bytes at `at`, with MAP_FIXED.
    pub fn overlay(
        &self,
        at: usize,
        file: impl AsFd,
        offset: u64,
        length: usize,
    ) -> nix::Result<()> {
        let source = (file.as_fd().as_raw_fd(), offset);
        self.map(at, length, READ_WRITE, MapFlags::MAP_SHARED, source)
    }

    pub fn overlay_anonymous(&self, at: usize, length: usize) -> nix::Result<()> {
        self.map(at, length, READ_WRITE, ANONYMOUS, (-1, 0))
    }

    pub fn unmap(&self, at: usize, length: usize) -> nix::Result<()> {
        // SAFETY: the range is ours.
        Errno::result(unsafe { libc::munmap(self.range(at, length), length) }).map(drop)
    }

    pub fn protect(&self, at: usize, length: usize, protection: ProtFlags) -> nix::Result<()> {
        // SAFETY: the range is ours.
        let result = unsafe { libc::mprotect(self.range(at, length), length, protection.bits()) };
        Errno::result(result).map(drop)
    }

    pub fn advise(&self, at: usize, length: usize, advice: c_int) -> nix::Result<()> {
        // SAFETY: the range is ours.
        Errno::result(unsafe { libc::madvise(self.range(at, length), length, advice) }).map(drop)
    }

    /// Moves the mapping to new addresses with mremap, and gives it `length`.
    pub fn relocate(&self, length: usize) -> nix::Result<Self> {
        self.remap(0, self.length, length)
    }

    /// Moves only the bytes at `at`.
    pub fn relocate_part(&self, at: usize, length: usize) -> nix::Result<Self> {
        self.remap(at, length, length)
    }

    fn remap(&self, at: usize, old_length: usize, length: usize) -> nix::Result<Self> {
        let moved = Self::unmapped(length);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        let (from, to) = (self.range(at, old_length), moved.range(0, 0));
        // SAFETY: both ranges are ours.
        Errno::result(unsafe { libc::mremap(from, old_length, length, flags, to) })?;
        Ok(moved)
    }

    /// Adopts the bytes at `at` by ioctl. They need not lie within the mapping.
    pub fn adopt(&self, at: usize, length: usize) -> peermem::Result<Adopted> {
        self.adopt_with(at, length, Options::default())
    }

    pub fn adopt_with(
        &self,
        at: usize,
        length: usize,
        options: Options,
    ) -> peermem::Result<Adopted> {
        // SAFETY: no reference points into another driver's mapping, and nothing else is adopted.
        unsafe { Control::open()?.adopt_mapping(self.as_ptr().wrapping_add(at), length, options) }
    }

    /// Exports the bytes at `at` by their address. They need not lie within the mapping.
    pub fn export(&self, at: usize, length: usize) -> peermem::Result<AddressExport> {
        // SAFETY: no reference points into an `Mmap`.
        unsafe { peermem::export_address(self.as_ptr().wrapping_add(at), length) }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// The address of the byte at `offset`.
    pub fn address(&self, offset: usize) -> u64 {
        (self.address + offset) as u64
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Its accesses are aligned, as those to a BAR must be on arm64.
    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let from = self.range(offset, length).cast::<u8>();
        // SAFETY: the range is ours. If it is not readable the test dies of a signal.
        unsafe { copy_from_device(&mut bytes, from) };
        bytes
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let to = self.range(offset, bytes.len()).cast::<u8>();
        // SAFETY: the range is ours. If it is not writable the test dies of a signal.
        unsafe { copy_to_device(to, bytes) };
    }

    pub fn load_signal(&self, offset: usize) -> Option<Signal> {
        load_signal(self.range(offset, 1).cast())
    }

    pub fn store_signal(&self, offset: usize) -> Option<Signal> {
        store_signal(self.range(offset, 1).cast())
    }

    /// Checks that the CPU can no longer reach either end.
    #[track_caller]
    pub fn assert_raises_sigbus(&self) {
        for offset in [0, self.length - 1] {
            assert_eq!(self.load_signal(offset), Some(Signal::SIGBUS));
            assert_eq!(self.store_signal(offset), Some(Signal::SIGBUS));
        }
    }

    fn range(&self, offset: usize, length: usize) -> *mut c_void {
        assert!(offset + length <= self.length, "past the end of a mapping");
        (self.address + offset) as *mut c_void
    }

    fn map(
        &self,
        at: usize,
        length: usize,
        protection: ProtFlags,
        flags: MapFlags,
        (fd, offset): (c_int, u64),
    ) -> nix::Result<()> {
        let (start, flags) = (self.range(at, length), flags.bits() | libc::MAP_FIXED);
        // SAFETY: the range is ours.
        let result =
            unsafe { libc::mmap(start, length, protection.bits(), flags, fd, offset as _) };
        Errno::result(result).map(drop)
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        let _ = self.unmap(0, self.length);
    }
}
