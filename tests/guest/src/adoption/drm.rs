// SPDX-License-Identifier: MIT OR Apache-2.0

//! Dumb buffers of the display's driver, which has changed its memory manager between kernels.

use crate::edu::{Driver, Importer, assert_refused};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::libc::Ioctl;
use peermem::{Cause, Reason};
use peermem_harness::{Series, device, guest_test, series};
use std::fs::File;
use std::os::fd::AsRawFd;

// From <drm/drm.h>.
const MODE_GETRESOURCES: Ioctl = 0xc040_64a0;
const MODE_SETCRTC: Ioctl = 0xc068_64a2;
const MODE_ADDFB: Ioctl = 0xc01c_64ae;
const MODE_CREATE_DUMB: Ioctl = 0xc020_64b2;
const MODE_MAP_DUMB: Ioctl = 0xc010_64b3;

const WIDTH: u32 = 640;
const HEIGHT: u32 = 480;
const LENGTH: usize = (WIDTH * HEIGHT * 4) as usize;

struct DumbBuffer {
    map: Mmap,
    card: File,
    handle: u32,
}

/// `start` is the beginning of the command's argument, whose other words are zero.
///
/// # Safety
///
/// Each pointer in it is null, or points to as many words as the argument says.
unsafe fn call(card: &File, command: Ioctl, start: &[u32]) -> Result<Vec<u32>> {
    let mut words = start.to_vec();
    words.resize(((command as usize >> 16) & 0x3fff) / 4, 0);
    // SAFETY: the argument has the command's size, and the caller answers for its pointers.
    Errno::result(unsafe { libc::ioctl(card.as_raw_fd(), command, words.as_mut_ptr()) })?;
    Ok(words)
}

impl DumbBuffer {
    fn new() -> Result<Self> {
        let mut options = File::options();
        let card = options.read(true).write(true).open("/dev/dri/card0")?;
        // SAFETY: neither argument has a pointer.
        let (handle, place) = unsafe {
            let handle = call(&card, MODE_CREATE_DUMB, &[HEIGHT, WIDTH, 32])?[4];
            (handle, call(&card, MODE_MAP_DUMB, &[handle])?)
        };
        let offset = u64::from(place[2]) | (u64::from(place[3]) << 32);
        let map = Mmap::shared(&card, offset, LENGTH)?;
        Ok(Self { map, card, handle })
    }

    fn show(&self) -> Result<()> {
        // The card has one CRTC and one connector. Their ids go to the start of this page.
        let ids = Mmap::anonymous(PAGE)?;
        let [crtc, connector] = [0, 4].map(|at| ids.address(at));
        let [crtc, connector] = [crtc, connector].map(|it| [it as u32, (it >> 32) as u32]);
        let resources = [[0, 0], crtc, connector, [0, 0], [0, 1], [1, 0]].concat();
        // VGA's clock, then its 16-bit horizontal and vertical timings.
        let pair = |low: u32, high: u32| low | (high << 16);
        let timings = [(WIDTH, 656), (752, 800), (0, HEIGHT), (490, 492), (525, 0)];
        let mode = [&[25_175][..], &timings.map(|(low, high)| pair(low, high))].concat();
        let picture = [0, WIDTH, HEIGHT, 4 * WIDTH, 32, 24, self.handle];
        // SAFETY: each pointer is into `ids`, with a count of one.
        unsafe {
            call(&self.card, MODE_GETRESOURCES, &resources)?;
            let crtc = u32::from_ne_bytes(ids.read(0, 4)[..].try_into()?);
            let picture = call(&self.card, MODE_ADDFB, &picture)?[0];
            let setting = [&connector[..], &[1, crtc, picture, 0, 0, 0, 1], &mode].concat();
            call(&self.card, MODE_SETCRTC, &setting).map(drop)
        }
    }
}

#[guest_test(debug_on_demand, without_peer_rxe)]
fn dumb_buffer_is_refused_or_followed() -> Result<()> {
    let (driver, _adopt_ram) = (Driver::load()?, Parameter::set("adopt_ram", "Y")?);
    let _binding = pci::Binding::new(device::DISPLAY, "bochs-drm")?;
    let buffer = DumbBuffer::new()?;
    let adopted = buffer.map.adopt(0, LENGTH);
    let mr = driver.edu().register_map(Importer::Peer, &buffer.map, true);
    if series() >= Series::Linux7_3 {
        // GEM shmem tracks writes by page fault, which a NIC's would bypass.
        refused(adopted, Errno::EMEDIUMTYPE, Cause::SpecialMapping);
        assert_refused(mr, Errno::EFAULT, Cause::SpecialMapping);
        return buffer.show();
    }

    // TTM moves the buffer into the card to show it, and zaps its mappings first.
    let (adopted, mr, bytes) = (adopted?, mr?, pattern(0, PAGE));
    mr.write(LENGTH - PAGE, &bytes)?;
    assert_live(&adopted)?;
    buffer.show()?;
    assert_revoked(&adopted, Reason::Zapped)?;
    mr.assert_revoked();
    assert_bytes(&buffer.map.read(LENGTH - PAGE, PAGE), &bytes);
    Ok(())
}
