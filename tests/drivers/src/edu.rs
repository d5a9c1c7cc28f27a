// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stand-in NIC of `tests/kmod/edu_nic.c`. Each open file is one MR.

use crate::open;
use anyhow::Result;
use std::fs::File;
use std::os::fd::AsRawFd;

/// How the driver asks the RDMA core for memory.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Importer {
    /// By address, with an invalidation callback.
    Peer,
    /// By address, without one.
    PeerUnrevocable,
    /// As irdma.
    Revocable,
    /// As efa and bnxt_re.
    Pinned,
    /// Not pinned: the only revocable kind that older kernels have.
    Dynamic,
    /// The same, for RAM alone.
    DynamicWithoutP2p,
}

/// What an MR is to be made of.
#[repr(C)]
pub struct Registration {
    /// The way.
    pub importer: Importer,
    /// The dma-buf, for the ways that take one.
    pub fd: i32,
    /// An address of this process, or an offset in the dma-buf.
    pub address: u64,
    /// In bytes.
    pub length: u64,
    /// Not zero if the device may write.
    pub writable: u32,
    /// The DMA mask that the driver sets.
    pub dma_bits: u32,
}

mod ioctl {
    nix::ioctl_write_ptr!(register, b'e', 0, super::Registration);
}

impl Registration {
    /// Makes the MR on the device whose node is `node`.
    ///
    /// # Safety
    ///
    /// No reference points into the memory while the result is open.
    pub unsafe fn make(&self, node: &str) -> Result<File> {
        let file = open(node)?;
        // SAFETY: The argument is what the command takes.
        unsafe { ioctl::register(file.as_raw_fd(), self) }?;
        Ok(file)
    }
}
