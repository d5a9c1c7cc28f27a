// SPDX-License-Identifier: MIT OR Apache-2.0

//! A remote frame buffer: another machine writes a picture straight into a display's BAR.
//!
//! The display is QEMU's `bochs-display`, with no driver bound or with `claimed_bars` set. Its
//! registers fill a BAR of 4 KiB, so pages must be no larger.

#[path = "../link.rs"]
mod link;
mod picture;

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use link::Link;
use peermem::{Access, Bar, BarRange, CacheMode, Control, Options, PciAddress};
use peermem_verbs::{Buffer, Remote, Request};
use picture::{HEIGHT, WIDTH};

const FRAME: usize = WIDTH * HEIGHT * 4;
/// A region is whole pages, and no machine has larger ones than these.
const LARGEST_PAGE: usize = 64 << 10;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["show", display, address] => show(display.parse()?, address),
        ["paint", address] => paint(address),
        ["picture"] => Ok(io::stdout().write_all(&picture::ppm(0))?),
        _ => bail!("usage: framebuffer show DISPLAY HOST:PORT | paint HOST:PORT | picture"),
    }
}

fn show(display: PciAddress, address: &str) -> Result<()> {
    let control = Control::open()?;
    set_mode(&control, display)?;
    let visible = BarRange::new(0, FRAME.next_multiple_of(LARGEST_PAGE) as u64);
    let options = Options::default().cache(CacheMode::WriteCombined);
    let screen = control.create_bar(Bar::new(display, 0), &[visible], options)?;

    let listener = TcpListener::bind(address)?;
    println!("listening");
    let mut painter = Link::new(listener.accept()?.0, 1)?;
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
    let mr = screen.map()?.register(painter.pair.domain(), access)?;
    painter.say(Remote {
        address: mr.address(),
        key: mr.rkey(),
    })?;
    ensure!(painter.hear()? == "done");

    screen.revoke()?;
    println!("painted, and revoked");
    Ok(())
}

/// Programs the display through the Bochs registers in its BAR 2.
fn set_mode(control: &Control, display: PciAddress) -> Result<()> {
    const X_RESOLUTION: usize = 0x502;
    const Y_RESOLUTION: usize = 0x504;
    const BITS_PER_PIXEL: usize = 0x506;
    const ENABLE: usize = 0x508;
    const LINE_LENGTH: usize = 0x50c;
    const LINEAR_AND_ON: usize = 0x41;

    let bar = Bar::new(display, 2);
    let whole = [BarRange::new(0, bar.size()?)];
    let registers = control.create_bar(bar, &whole, Options::default())?.map()?;
    let mode = [
        (X_RESOLUTION, WIDTH),
        (Y_RESOLUTION, HEIGHT),
        (LINE_LENGTH, WIDTH),
        (BITS_PER_PIXEL, 32),
        (ENABLE, LINEAR_AND_ON),
    ];
    for (register, value) in mode {
        registers.write(register, &(value as u16).to_le_bytes())?;
    }
    Ok(registers.flush(ENABLE)?)
}

fn paint(address: &str) -> Result<()> {
    let mut screen = Link::new(TcpStream::connect(address)?, 1)?;
    let frame = Buffer::new(screen.pair.domain(), FRAME)?;
    frame.write(0, &picture::xrgb(0));

    let write = Request::Write {
        from: frame.local(0, FRAME),
        to: screen.hear()?.parse()?,
    };
    screen.pair.run(write, Duration::from_secs(120))?;
    screen.say("done")?;
    println!("wrote {FRAME} bytes");
    Ok(())
}
