// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's virtual camera, capturing into a dma-buf.

use crate::support::{KernelModule, ioctl_words};
use anyhow::Result;
use nix::libc::Ioctl;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;

// From <linux/videodev2.h>.
const REQBUFS: Ioctl = 0xc014_5608;
const QBUF: Ioctl = 0xc058_560f;
const DQBUF: Ioctl = 0xc058_5611;
const STREAMON: Ioctl = 0x4004_5612;
const TYPE_VIDEO_CAPTURE: u32 = 1;
const MEMORY_DMABUF: u32 = 4;
const FLAG_ERROR: u32 = 0x40;
// The places of the fields of `struct v4l2_buffer`, in words.
const BYTES_USED: usize = 2;
const FLAGS: usize = 3;
const MEMORY: usize = 15;
const FD: usize = 16;

/// Two cameras. The first never attaches to a dma-buf, and the second needs it contiguous.
pub const VMALLOC: &str = "/dev/video0";
pub const CONTIGUOUS: &str = "/dev/video1";

pub fn load() -> Result<KernelModule> {
    let options = [
        "n_devs=2",
        "node_types=1,1",
        "allocators=0,1",
        "multiplanar=1,1",
    ];
    let module = KernelModule::load("vivid", &options)?;
    for node in [VMALLOC, CONTIGUOUS] {
        fs::set_permissions(node, PermissionsExt::from_mode(0o666))?;
    }
    Ok(module)
}

pub const SLOTS: usize = 4;

pub struct Camera {
    file: File,
    slots: Vec<OwnedFd>,
}

impl Camera {
    /// Every one of its buffers is the same dma-buf.
    pub fn start(node: &str, dmabuf: OwnedFd) -> Result<Self> {
        Self::with_slots(node, |_| Ok(dmabuf.try_clone()?))?.stream()
    }

    /// Queues the dma-buf that `export` gives for each slot.
    pub fn with_slots(node: &str, export: impl Fn(usize) -> Result<OwnedFd>) -> Result<Self> {
        let file = File::options().read(true).write(true).open(node)?;
        let slots = (0..SLOTS).map(export).collect::<Result<_>>()?;
        let camera = Self { file, slots };
        camera.call(REQBUFS, &[SLOTS as u32, TYPE_VIDEO_CAPTURE, MEMORY_DMABUF])?;
        (0..SLOTS).try_for_each(|slot| camera.buffer(QBUF, slot).map(drop))?;
        Ok(camera)
    }

    /// Captures a frame into each slot.
    pub fn stream(self) -> Result<Self> {
        self.call(STREAMON, &[TYPE_VIDEO_CAPTURE])?;
        (0..SLOTS).try_for_each(|_| self.buffer(DQBUF, 0).map(drop))?;
        Ok(self)
    }

    /// Captures one frame, and returns its length. The camera writes nothing between two calls.
    pub fn capture(&self, slot: usize) -> Result<usize> {
        self.buffer(QBUF, slot)?;
        let done = self.buffer(DQBUF, 0)?;
        assert_eq!(done[FLAGS] & FLAG_ERROR, 0);
        Ok(done[BYTES_USED] as usize)
    }

    fn buffer(&self, command: Ioctl, slot: usize) -> nix::Result<Vec<u32>> {
        let mut words = [0; FD + 1];
        words[..2].copy_from_slice(&[slot as u32, TYPE_VIDEO_CAPTURE]);
        (words[MEMORY], words[FD]) = (MEMORY_DMABUF, self.slots[slot].as_raw_fd() as u32);
        self.call(command, &words)
    }

    fn call(&self, command: Ioctl, start: &[u32]) -> nix::Result<Vec<u32>> {
        // SAFETY: none of these arguments has a pointer.
        unsafe { ioctl_words(&self.file, command, start) }
    }
}
