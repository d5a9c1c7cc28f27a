// SPDX-License-Identifier: MIT OR Apache-2.0

//! Another machine writes frames into CMA regions in turn, and the display's own driver shows each.

mod link;
#[path = "framebuffer/picture.rs"]
mod picture;

use std::fs::File;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use drm::buffer::{self, DrmFourcc};
use drm::control::{Device, framebuffer};
use link::Link;
use peermem::{Access, Control, Mapping, Options};
use peermem_verbs::{Buffer, Remote, Request};
use picture::{HEIGHT, WIDTH};

const FRAME: usize = WIDTH * HEIGHT * 4;
/// One is shown, while the painter writes the next.
const BUFFERS: usize = 2;
/// Whole pages, at any page size.
const REGION: u64 = FRAME.next_multiple_of(64 << 10) as u64;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["show", node, address] => show(node, address),
        ["paint", address, ref frames @ ..] => paint(address, frames),
        ["picture", frame] => Ok(io::stdout().write_all(&picture::ppm(frame.parse()?))?),
        _ => bail!(
            "usage: display show DRM-NODE HOST:PORT | paint HOST:PORT FRAME... | picture FRAME"
        ),
    }
}

/// Serves one painter after another, until it is killed.
fn show(node: &str, address: &str) -> Result<()> {
    let (screen, control) = (
        Screen(File::options().read(true).write(true).open(node)?),
        Control::open()?,
    );
    let mut buffers: Vec<(Mapping, framebuffer::Handle)> = Vec::new();
    for _ in 0..BUFFERS {
        let region = control.create_cma(REGION, Options::default().will_sync())?;
        // A display cannot give a dma-buf back when asked.
        let imported = Imported(screen.prime_fd_to_buffer(region.export_pinned()?.as_fd())?);
        buffers.push((region.map()?, screen.add_framebuffer(&imported, 24, 32)?));
    }

    let listener = TcpListener::bind(address)?;
    println!("listening");
    let mut next = 0;
    for socket in listener.incoming() {
        let mut painter = Link::new(socket?, 1)?;
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        let mrs = buffers
            .iter()
            .map(|(mapping, _)| mapping.register(painter.pair.domain(), access));
        let mrs = mrs.collect::<Result<Vec<_>, _>>()?;
        loop {
            let (address, key) = (mrs[next].address(), mrs[next].rkey());
            painter.say(Remote { address, key })?;
            if painter.hear()? != "painted" {
                break;
            }
            let (mapping, picture) = &buffers[next];
            mapping.sync_for_cpu(0, FRAME)?;
            screen.show(*picture)?;
            println!("showing buffer {next}");
            next = (next + 1) % BUFFERS;
        }
    }
    Ok(())
}

fn paint(address: &str, frames: &[&str]) -> Result<()> {
    let mut screen = Link::new(TcpStream::connect(address)?, 1)?;
    let buffer = Buffer::new(screen.pair.domain(), FRAME)?;
    for frame in frames {
        buffer.write(0, &picture::xrgb(frame.parse()?));
        let (from, to) = (buffer.local(0, FRAME), screen.hear()?.parse()?);
        screen
            .pair
            .run(Request::Write { from, to }, Duration::from_secs(120))?;
        screen.say("painted")?;
    }
    // The next offer comes when the last frame is up.
    screen.hear()?;
    screen.say("done")
}

struct Screen(File);

impl AsFd for Screen {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl drm::Device for Screen {}
impl Device for Screen {}

impl Screen {
    fn show(&self, picture: framebuffer::Handle) -> Result<()> {
        let resources = self.resource_handles()?;
        let connector = *resources
            .connectors()
            .first()
            .context("it has no connector")?;
        let crtc = *resources.crtcs().first().context("it has no CRTC")?;
        let modes = self.get_connector(connector, true)?;
        let mode = modes
            .modes()
            .iter()
            .find(|mode| mode.size() == (WIDTH as u16, HEIGHT as u16));
        let mode = *mode.context("it has no mode of the picture's size")?;
        Ok(self.set_crtc(crtc, Some(picture), (0, 0), &[connector], Some(mode))?)
    }
}

/// A region, as the display's driver knows it.
struct Imported(buffer::Handle);

impl buffer::Buffer for Imported {
    fn size(&self) -> (u32, u32) {
        (WIDTH as u32, HEIGHT as u32)
    }

    fn format(&self) -> DrmFourcc {
        DrmFourcc::Xrgb8888
    }

    fn pitch(&self) -> u32 {
        4 * WIDTH as u32
    }

    fn handle(&self) -> buffer::Handle {
        self.0
    }
}
