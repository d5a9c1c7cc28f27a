// SPDX-License-Identifier: MIT OR Apache-2.0

//! An owned shared mapping of a file.

use std::num::NonZeroUsize;
use std::{ffi::c_void, mem::ManuallyDrop, os::fd::AsFd, ptr::NonNull};

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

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
        Ok(Self::at(None, file, offset, nonzero(length)?, writable)?)
    }

    /// Maps at `place`, or else where the kernel likes. It fails with `EEXIST` if that is taken.
    fn at(
        place: Option<NonZeroUsize>,
        file: impl AsFd,
        offset: u64,
        length: NonZeroUsize,
        writable: bool,
    ) -> nix::Result<Self> {
        let mut flags = MapFlags::MAP_SHARED;
        flags.set(MapFlags::MAP_FIXED_NOREPLACE, place.is_some());
        let (protection, offset) = (protection(writable), offset as i64);
        // SAFETY: With these flags no existing memory is affected.
        let start = unsafe { mmap(place, length, protection, flags, file, offset) }?;
        let length = length.get();
        Ok(Self { start, length })
    }

    /// Maps the first `length` bytes of `file`, and the same again behind them.
    ///
    /// It does not map over a reservation. A `MAP_FIXED` call that a revoke makes fail leaves a hole
    /// there, and whatever another thread put in it would go with the reservation.
    pub fn twice(file: impl AsFd, length: usize, writable: bool) -> Result<Self, Failure> {
        let (half, whole) = (nonzero(length)?, nonzero(2 * length)?);
        // The module picks a place that no revoked mapping has had, with room behind it as a rule.
        let mut room = Self::at(None, &file, 0, half, writable)?.start.addr().get();
        loop {
            let lap = |at| Self::at(NonZeroUsize::new(room + at), &file, 0, half, writable);
            let (mut first, second) = match lap(0).and_then(|first| Ok((first, lap(length)?))) {
                // Something else has taken the room.
                Err(Errno::EEXIST) => {
                    room = Self::free_address(whole)?;
                    continue;
                }
                laps => laps?,
            };
            first.length += ManuallyDrop::new(second).length;
            return Ok(first);
        }
    }

    /// Where `length` bytes were free a moment ago.
    fn free_address(length: NonZeroUsize) -> nix::Result<usize> {
        let flags = MapFlags::MAP_PRIVATE;
        // SAFETY: The kernel picks the address, so no existing memory is affected.
        let start = unsafe { mmap_anonymous(None, length, ProtFlags::PROT_NONE, flags) }?;
        let length = length.get();
        drop(Self { start, length });
        Ok(start.addr().get())
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr().cast()
    }
}

fn nonzero(length: usize) -> Result<NonZeroUsize, Failure> {
    NonZeroUsize::new(length).ok_or_else(|| Failure::refused(Cause::ZeroLength, 0, 0))
}

fn protection(writable: bool) -> ProtFlags {
    let mut protection = ProtFlags::PROT_READ;
    protection.set(ProtFlags::PROT_WRITE, writable);
    protection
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
