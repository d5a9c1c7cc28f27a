// SPDX-License-Identifier: MIT OR Apache-2.0

//! `DMA_BUF_IOCTL_SYNC`.

use std::os::fd::{AsFd, AsRawFd};

pub const SYNC_READ: u64 = 1;
pub const SYNC_WRITE: u64 = 2;
pub const SYNC_ENDS: u64 = 4;
pub const SYNC_START: u64 = SYNC_READ | SYNC_WRITE;
pub const SYNC_END: u64 = SYNC_START | SYNC_ENDS;

pub fn dmabuf_sync(dmabuf: impl AsFd, flags: u64) -> nix::Result<()> {
    nix::ioctl_write_ptr!(dma_buf_sync, b'b', 0, u64);
    // SAFETY: the argument has the ioctl's type.
    unsafe { dma_buf_sync(dmabuf.as_fd().as_raw_fd(), &flags) }.map(drop)
}
