// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fences from vgem, which any user of a DRM node can make and leave unsignalled.

use crate::support::KernelModule;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{self, Ioctl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

// From <drm/drm.h>, <drm/vgem_drm.h> and <linux/dma-buf.h>.
const DRM_IOCTL_MODE_CREATE_DUMB: Ioctl = 0xc020_64b2;
const DRM_IOCTL_PRIME_HANDLE_TO_FD: Ioctl = 0xc00c_642d;
const DRM_IOCTL_VGEM_FENCE_ATTACH: Ioctl = 0xc010_6441;
const DRM_IOCTL_VGEM_FENCE_SIGNAL: Ioctl = 0x4008_6442;
const DMA_BUF_IOCTL_EXPORT_SYNC_FILE: Ioctl = 0xc008_6202;
const DMA_BUF_IOCTL_IMPORT_SYNC_FILE: Ioctl = 0x4008_6203;
const VGEM_FENCE_WRITE: u32 = 1;
const DMA_BUF_SYNC_RW: u32 = 3;

/// For commands whose argument is `N` words and holds no pointer.
fn call<const N: usize>(file: impl AsFd, command: Ioctl, mut words: [u32; N]) -> Result<[u32; N]> {
    assert_eq!((command as usize >> 16) & 0x3fff, size_of_val(&words));
    // SAFETY: the argument has the size that the command reads and writes.
    Errno::result(unsafe { libc::ioctl(file.as_fd().as_raw_fd(), command, &mut words) })
        .with_context(|| format!("ioctl {command:#x}"))?;
    Ok(words)
}

pub struct Vgem {
    card: File,
    _module: KernelModule,
}

/// vgem signals it after ten seconds, unless the test does.
pub struct Fence {
    number: u32,
    file: OwnedFd,
}

impl Vgem {
    pub fn load() -> Result<Self> {
        let _module = KernelModule::load("vgem", &[])?;
        let nodes = fs::read_dir("/sys/class/drm")?.flatten();
        let mut cards = nodes.filter(|it| it.file_name().as_encoded_bytes().starts_with(b"card"));
        let name = cards.next().context("vgem has no node")?.file_name();
        let card = File::open(std::path::Path::new("/dev/dri").join(name))?;
        Ok(Self { card, _module })
    }

    /// Makes a fence, and adds it to each of `dmabufs`.
    pub fn fence(&self, dmabufs: &[&OwnedFd]) -> Result<Fence> {
        let shape = [32, 32, 32, 0, 0, 0, 0, 0];
        let handle = call(&self.card, DRM_IOCTL_MODE_CREATE_DUMB, shape)?[4];
        let buffer = call(&self.card, DRM_IOCTL_PRIME_HANDLE_TO_FD, [handle, 0, 0])?[2];
        // SAFETY: the call has just made the descriptor.
        let buffer = unsafe { OwnedFd::from_raw_fd(buffer as _) };
        let job = [handle, VGEM_FENCE_WRITE, 0, 0];
        let number = call(&self.card, DRM_IOCTL_VGEM_FENCE_ATTACH, job)?[2];
        let sync = call(buffer, DMA_BUF_IOCTL_EXPORT_SYNC_FILE, [DMA_BUF_SYNC_RW, 0])?;
        // SAFETY: as above.
        let file = unsafe { OwnedFd::from_raw_fd(sync[1] as _) };
        for dmabuf in dmabufs {
            call(dmabuf, DMA_BUF_IOCTL_IMPORT_SYNC_FILE, sync)?;
        }
        Ok(Fence { number, file })
    }

    pub fn signal(&self, fence: &Fence) -> Result<()> {
        call(&self.card, DRM_IOCTL_VGEM_FENCE_SIGNAL, [fence.number, 0]).map(drop)
    }
}

impl Fence {
    pub fn is_signalled(&self) -> Result<bool> {
        let mut entries = [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)];
        Ok(poll(&mut entries, PollTimeout::ZERO)? == 1)
    }
}
