// SPDX-License-Identifier: MIT OR Apache-2.0

//! The peer-memory core of `tests/kmod/unruly_core.c`, which calls its client as it is told.

use crate::open;
use anyhow::Result;
use std::fs::File;
use std::os::fd::AsRawFd;

/// What the core can do to an MR. Most are callbacks of the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Call {
    /// Fails with `ENOENT` if the client declines.
    Acquire,
    /// For an MR that may write.
    GetPages,
    /// For one that may not.
    GetPagesReadOnly,
    /// Returns the first DMA address.
    DmaMap,
    /// `dma_unmap`.
    DmaUnmap,
    /// `put_pages`.
    PutPages,
    /// `release`. Closing the file calls it too.
    Release,
    /// From now on an invalidation calls `dma_unmap`.
    UnmapWhenTold,
    /// From now on it calls `release`.
    ReleaseWhenTold,
    /// Returns how often the client has invalidated the MR.
    CountInvalidations,
}

/// The call, padding, the address, the length and the result.
#[repr(C)]
pub struct Step(Call, u32, u64, u64, u64);

mod ioctl {
    nix::ioctl_readwrite!(step, b'u', 0, super::Step);
}

/// An MR, of which the client knows nothing at first.
pub struct Mr {
    file: File,
    address: u64,
    length: u64,
}

impl Mr {
    /// Opens one for these addresses of this process.
    pub fn new(address: u64, length: usize) -> Result<Self> {
        let (file, length) = (open("/dev/unruly-core")?, length as u64);
        Ok(Self {
            file,
            address,
            length,
        })
    }

    /// Makes one call.
    pub fn call(&self, call: Call) -> nix::Result<u64> {
        self.step(call, self.length)
    }

    /// As [`Call::DmaMap`], but the core does not read the table, which another thread may release.
    pub fn map_blindly(&self) -> nix::Result<()> {
        self.step(Call::DmaMap, 0).map(drop)
    }

    fn step(&self, call: Call, length: u64) -> nix::Result<u64> {
        let mut step = Step(call, 0, self.address, length, 0);
        // SAFETY: The argument is what the command takes.
        unsafe { ioctl::step(self.file.as_raw_fd(), &mut step) }?;
        Ok(step.4)
    }
}
