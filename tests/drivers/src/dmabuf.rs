// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's own exporters of RAM, from `<linux/dma-heap.h>` and `<linux/udmabuf.h>`.

use crate::{OPEN_FLAGS, call, call_for_fd, open};
use anyhow::Result;
use nix::libc::Ioctl;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// It exists once `cma_heap` is loaded.
pub const CMA_HEAP: &str = "/dev/dma_heap/default_cma_region";

const DMA_HEAP_IOCTL_ALLOC: Ioctl = 0xc018_4800;
const UDMABUF_CREATE: Ioctl = 0x4018_7542;

/// Allocates a buffer.
pub fn from_cma_heap(length: usize) -> Result<OwnedFd> {
    /// The length, the new descriptor, its flags and the heap's flags.
    #[repr(C)]
    struct Allocation(u64, i32, u32, u64);
    let mut allocation = Allocation(length as u64, 0, OPEN_FLAGS, 0);
    // SAFETY: The argument is what the command takes, and the new descriptor is ours.
    unsafe {
        call(open(CMA_HEAP)?, DMA_HEAP_IOCTL_ALLOC, &raw mut allocation)?;
        Ok(OwnedFd::from_raw_fd(allocation.1))
    }
}

/// Has `/dev/udmabuf`, which is `device`, export the start of a sealed memfd.
pub fn from_udmabuf(device: &File, pages: &File, length: usize) -> Result<OwnedFd> {
    /// The file, the flags, the offset and the length.
    #[repr(C)]
    struct Create(i32, u32, u64, u64);
    let create = Create(pages.as_raw_fd(), 0, 0, length as u64);
    // SAFETY: The argument is what the command takes.
    unsafe { call_for_fd(device, UDMABUF_CREATE, &create) }
}
