// SPDX-License-Identifier: MIT OR Apache-2.0

//! The display, through its own driver.

use super::{Mmap, PAGE, ioctl_words, pci::Binding};
use anyhow::Result;
use nix::libc::Ioctl;
use peermem_harness::device;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

// From <drm/drm.h>.
const PRIME_HANDLE_TO_FD: Ioctl = 0xc00c_642d;
const PRIME_FD_TO_HANDLE: Ioctl = 0xc00c_642e;
const MODE_GETRESOURCES: Ioctl = 0xc040_64a0;
const MODE_SETCRTC: Ioctl = 0xc068_64a2;
const MODE_ADDFB: Ioctl = 0xc01c_64ae;
const MODE_CREATE_DUMB: Ioctl = 0xc020_64b2;
const MODE_MAP_DUMB: Ioctl = 0xc010_64b3;

const WIDTH: u32 = 640;
const HEIGHT: u32 = 480;

pub struct Display {
    file: File,
    _binding: Binding,
}

impl Display {
    /// The length of a picture, whose pixels are blue, green, red and an unused byte.
    pub const FRAME: usize = (WIDTH * HEIGHT * 4) as usize;

    pub fn open() -> Result<Self> {
        let _binding = Binding::new(device::DISPLAY, "bochs-drm")?;
        let file = File::options()
            .read(true)
            .write(true)
            .open("/dev/dri/card0")?;
        Ok(Self { file, _binding })
    }

    /// A picture in the driver's own memory: its handle, and a mapping.
    pub fn dumb_buffer(&self) -> Result<(u32, Mmap)> {
        // SAFETY: neither argument has a pointer.
        let (handle, place) = unsafe {
            let handle = ioctl_words(&self.file, MODE_CREATE_DUMB, &[HEIGHT, WIDTH, 32])?[4];
            (handle, ioctl_words(&self.file, MODE_MAP_DUMB, &[handle])?)
        };
        let offset = u64::from(place[2]) | (u64::from(place[3]) << 32);
        Ok((handle, Mmap::shared(&self.file, offset, Self::FRAME)?))
    }

    pub fn export(&self, handle: u32) -> Result<OwnedFd> {
        let argument = [handle, (libc::O_RDWR | libc::O_CLOEXEC) as u32];
        // SAFETY: the argument has no pointer, and the new descriptor is ours.
        unsafe {
            let answer = ioctl_words(&self.file, PRIME_HANDLE_TO_FD, &argument)?;
            Ok(OwnedFd::from_raw_fd(answer[2] as i32))
        }
    }

    /// Returns the handle of the picture.
    pub fn import(&self, dmabuf: impl AsFd) -> Result<u32> {
        let argument = [0, 0, dmabuf.as_fd().as_raw_fd() as u32];
        // SAFETY: the argument has no pointer.
        Ok(unsafe { ioctl_words(&self.file, PRIME_FD_TO_HANDLE, &argument) }?[0])
    }

    pub fn show(&self, handle: u32) -> Result<()> {
        // The card has one CRTC and one connector. Their ids go to the start of this page.
        let ids = Mmap::anonymous(PAGE)?;
        let [crtc, connector] = [0, 4].map(|at| ids.address(at));
        let [crtc, connector] = [crtc, connector].map(|it| [it as u32, (it >> 32) as u32]);
        let resources = [[0, 0], crtc, connector, [0, 0], [0, 1], [1, 0]].concat();
        // VGA's clock, then its 16-bit horizontal and vertical timings.
        let pair = |low: u32, high: u32| low | (high << 16);
        let timings = [(WIDTH, 656), (752, 800), (0, HEIGHT), (490, 492), (525, 0)];
        let mode = [&[25_175][..], &timings.map(|(low, high)| pair(low, high))].concat();
        let picture = [0, WIDTH, HEIGHT, 4 * WIDTH, 32, 24, handle];
        // SAFETY: each pointer is into `ids`, with a count of one.
        unsafe {
            ioctl_words(&self.file, MODE_GETRESOURCES, &resources)?;
            let crtc = u32::from_ne_bytes(ids.read(0, 4)[..].try_into()?);
            let picture = ioctl_words(&self.file, MODE_ADDFB, &picture)?[0];
            let setting = [&connector[..], &[1, crtc, picture, 0, 0, 0, 1], &mode].concat();
            ioctl_words(&self.file, MODE_SETCRTC, &setting)?;
            Ok(())
        }
    }
}
