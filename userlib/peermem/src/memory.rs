// SPDX-License-Identifier: MIT OR Apache-2.0

//! Addresses in this process that belong to a handle: mappings of regions, and adopted ranges.

use std::os::fd::{AsFd, BorrowedFd};
use std::{ops::Deref, sync::Arc};

use crate::bounds::check_within;
use crate::error::{During, Failure};
use crate::mmap::{Mmap, page_size};
use crate::{Cause, Handle, Result, Rights, io};

/// An address range whose fate a handle reports. Clones share it.
#[derive(Clone, Debug)]
pub struct Memory {
    /// `None` for an adopted range, whose mapping is someone else's.
    mmap: Option<Arc<Mmap>>,
    handle: Handle,
    /// Its provenance is exposed.
    address: usize,
    length: usize,
    /// Where `address` is in the handle's memory.
    offset: u64,
}

impl Memory {
    /// The start. A NIC may change the bytes at any time, and a revoke may take them away.
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// The start, as verbs take it.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// The length in bytes.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The handle that the memory belongs to.
    #[inline]
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(crate) fn mmap(&self) -> Option<Arc<Mmap>> {
        self.mmap.clone()
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// The address of a part that is in bounds, live, and writable if it is to be written.
    pub(crate) fn part(
        &self,
        offset: usize,
        length: usize,
        write: bool,
    ) -> Result<*mut u8, Failure> {
        check_within(offset as u64, length as u64, self.length as u64)?;
        self.handle.check_live()?;
        if write && !self.handle.rights().contains(Rights::WRITE) {
            return Err(Failure::refused(
                Cause::ReadOnly,
                (self.address + offset) as u64,
                0,
            ));
        }
        Ok(self.as_ptr().wrapping_add(offset))
    }

    pub(crate) fn describe(&self, verb: &str, offset: usize, length: usize) -> String {
        let offset = self.offset.saturating_add(offset as u64);
        self.handle.describe(verb, offset, length)
    }
}

/// A region mapped into this process. It keeps its handle open.
///
/// The bytes are only ever copied in and out, since a NIC may change them. These copies make no
/// system call. Once the region is revoked they fail, but one that a revoke overtakes raises
/// `SIGBUS`, which ends the process. If someone else can revoke the region while you copy, as an
/// administrator always can, and the process must survive that, use
/// [`Region::read_at`](crate::Region::read_at) and [`Region::write_at`](crate::Region::write_at).
#[derive(Clone, Debug)]
pub struct Mapping(Memory);

impl Mapping {
    pub(crate) fn new(handle: &Handle, offset: u64, length: usize) -> Result<Self, Failure> {
        check_within(offset, length as u64, handle.length())?;
        handle.check_rights(Rights::READ)?;
        if offset % page_size() != 0 {
            return Err(Failure::refused(Cause::Unaligned, offset, page_size()));
        }
        let writable = handle.rights().contains(Rights::WRITE);
        Self::of(
            handle,
            Mmap::new(handle, offset, length, writable),
            offset,
            length,
        )
    }

    pub(crate) fn ring(handle: &Handle) -> Result<Self, Failure> {
        handle.check_rights(Rights::READ)?;
        let (length, writable) = (
            handle.length() as usize,
            handle.rights().contains(Rights::WRITE),
        );
        Self::of(handle, Mmap::twice(handle, length, writable), 0, 2 * length)
    }

    fn of(
        handle: &Handle,
        mmap: Result<Mmap, Failure>,
        offset: u64,
        length: usize,
    ) -> Result<Self, Failure> {
        // A revoke explains any failure.
        handle.check_live()?;
        let mmap = mmap?;
        Ok(Self(Memory {
            address: mmap.as_ptr().expose_provenance(),
            mmap: Some(Arc::new(mmap)),
            handle: handle.clone(),
            length,
            offset,
        }))
    }

    fn checked(&self, verb: &str, offset: usize, length: usize, write: bool) -> Result<*mut u8> {
        self.part(offset, length, write)
            .during(|| self.describe(verb, offset, length))
    }

    /// Fills `buffer` from `offset`.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> Result<()> {
        let source = self.checked("read", offset, buffer.len(), false)?;
        // SAFETY: The range lies in our mapping, into which no reference such as `buffer` points.
        unsafe { self.handle.widest_access().read(buffer, source) };
        Ok(())
    }

    /// Copies `length` bytes from `offset` into a new vector.
    pub fn to_vec(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        self.checked("read", offset, length, false)?;
        let mut bytes = vec![0; length];
        self.read(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Copies `bytes` to `offset`.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let target = self.checked("write", offset, bytes.len(), true)?;
        // SAFETY: The range lies in our writable mapping, into which no reference points.
        unsafe { self.handle.widest_access().write(target, bytes) };
        Ok(())
    }

    /// Sets `length` bytes from `offset` to `byte`.
    pub fn fill(&self, offset: usize, length: usize, byte: u8) -> Result<()> {
        let target = self.checked("fill", offset, length, true)?;
        // SAFETY: The range lies in our writable mapping, into which no reference points.
        unsafe { self.handle.widest_access().fill(target, length, byte) };
        Ok(())
    }

    /// Pushes this thread's writes out to the device, by reading the byte at `offset`.
    pub fn flush(&self, offset: usize) -> Result<()> {
        let byte = self.checked("flush", offset, 1, false)?;
        // SAFETY: The byte lies in our mapping.
        unsafe { io::flush(byte) };
        Ok(())
    }
}

impl Deref for Mapping {
    type Target = Memory;

    fn deref(&self) -> &Memory {
        &self.0
    }
}

impl AsRef<Memory> for Mapping {
    fn as_ref(&self) -> &Memory {
        &self.0
    }
}

/// Someone else's mapping in this process, which is revoked when that mapping changes.
///
/// A child made by `fork` must not use it: it follows the parent's mapping.
#[derive(Clone, Debug)]
pub struct Adopted(Memory);

impl Adopted {
    pub(crate) fn new(handle: Handle, start: *mut u8, length: usize) -> Self {
        Self(Memory {
            mmap: None,
            handle,
            address: start.expose_provenance(),
            length,
            offset: 0,
        })
    }

    /// The addresses that were adopted.
    pub fn memory(&self) -> &Memory {
        &self.0
    }
}

impl Deref for Adopted {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.0.handle
    }
}

impl AsRef<Memory> for Adopted {
    fn as_ref(&self) -> &Memory {
        &self.0
    }
}

impl AsRef<Memory> for Memory {
    fn as_ref(&self) -> &Memory {
        self
    }
}

impl AsFd for Adopted {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.handle.as_fd()
    }
}
