// SPDX-License-Identifier: MIT OR Apache-2.0

//! A card fills a ring by DMA. The NIC sends each frame on from there and a disk records it, with no
//! copy. When the card is reset or removed, the stream waits for it and goes on.
//!
//! The card is QEMU's `edu`, and `card_ring.toml` has its regions. The program runs as a member of
//! `rdma`, and uses its one capability, `CAP_SYS_RAWIO`, only to open the card's vector.

mod edu;
mod link;

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use edu::Edu;
use link::Link;
use peermem::{Access, Cause, Control, Direction, Mapping, PciAddress, Region, Rights, Vector};
use peermem_verbs::{Buffer, Local, Request};
use rustix::fs::OFlags;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

/// It is whole blocks of the disk, and divides the ring.
const FRAME: usize = 4096;
const LIMIT: Duration = Duration::from_secs(120);

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["stream", frames, address, file] => stream(frames.parse()?, address, file),
        ["receive", frames, address] => receive(frames.parse()?, address),
        _ => bail!("usage: card_ring stream FRAMES HOST:PORT FILE | receive FRAMES HOST:PORT"),
    }
}

/// Each word counts the words of the stream.
fn frame(number: usize) -> Vec<u8> {
    let words = number * FRAME / 8..(number + 1) * FRAME / 8;
    words
        .flat_map(|word| (word as u64 + 1).to_le_bytes())
        .collect()
}

fn allow_raw_io(is_allowed: bool) -> Result<()> {
    let mut sets = capabilities(None)?;
    sets.effective.set(CapabilitySet::SYS_RAWIO, is_allowed);
    set_capabilities(None, sets).context("the program needs CAP_SYS_RAWIO")
}

/// It takes a thread of its own, since verbs refuse one whose capabilities have changed.
fn open_vector(card: PciAddress) -> Result<Vector> {
    let opener = std::thread::spawn(move || {
        allow_raw_io(true)?;
        Ok(Control::open()?.open_vector(card, 0, 1)?)
    });
    opener.join().expect("it does not panic")
}

/// All that ends with the card.
struct Session {
    edu: Edu,
    ring: Region,
    ring_on_bus: peermem::Attachment,
    losses: u32,
    sensor: Mapping,
    sensor_on_bus: u64,
}

impl Session {
    fn begin() -> Result<Self> {
        let open = |name| Region::open_when_live(name, Rights::READ | Rights::WRITE, None);
        let (ring, sensor, registers) = (open("ring")?, open("sensor")?, open("registers")?);
        let card = registers
            .info()?
            .bar
            .context("the registers are no BAR")?
            .device;
        Ok(Self {
            losses: ring.status().card_losses,
            // Without the capability this only asks for the addresses.
            ring_on_bus: ring.attach(card, None)?,
            sensor_on_bus: sensor.attach(card, None)?.runs[0].address,
            sensor: sensor.map()?,
            edu: Edu::new(registers, open_vector(card)?)?,
            ring,
        })
    }

    /// Returns where the frame is in the ring, or `None` if the card was lost meanwhile.
    fn capture(&self, number: usize) -> Result<Option<usize>> {
        self.sensor.write(0, &frame(number))?;
        self.sensor.sync_for_device(0, FRAME)?;
        self.edu.fetch(self.sensor_on_bus, FRAME)?;
        let head = number * FRAME % self.ring.length() as usize;
        let slot = self.ring_on_bus.address_of(head as u64);
        self.edu
            .store(slot.context("the ring is too short")?, FRAME)?;
        Ok((self.ring.status().card_losses == self.losses).then_some(head))
    }
}

fn stream(frames: usize, address: &str, path: &str) -> Result<()> {
    allow_raw_io(false)?;
    let mut options = File::options();
    let direct = options.custom_flags(OFlags::DIRECT.bits() as i32);
    let file = direct.write(true).create(true).truncate(true).open(path)?;
    let listener = TcpListener::bind(address)?;
    println!("listening");
    let mut receiver = Link::new(listener.accept()?.0, 1)?;
    ensure!(receiver.hear()? == "ready");

    let mut next = 0;
    while next < frames {
        match stream_while_possible(&mut next, frames, &receiver, &file) {
            Err(error) if !is_about_the_card(&error) => return Err(error),
            _ if next < frames => println!("lost the card at frame {next}"),
            _ => {}
        }
    }
    Ok(file.sync_all()?)
}

fn stream_while_possible(next: &mut usize, end: usize, receiver: &Link, file: &File) -> Result<()> {
    let session = Session::begin()?;
    let ring = session.ring.map()?;
    let mr = ring.register(receiver.pair.domain(), Access::empty())?;
    while *next < end {
        let Some(head) = session.capture(*next)? else {
            break;
        };
        ring.sync_for_cpu(head, FRAME)?;
        let position = (*next * FRAME) as u64;
        let saved =
            (session.ring).direct_io(Direction::Save, head as u64, FRAME, file, position)?;
        ensure!(saved == FRAME, "the disk is full");
        let from = Local {
            address: mr.address() + head as u64,
            length: FRAME as u32,
            key: mr.lkey(),
        };
        receiver.pair.run(Request::Send { from }, LIMIT)?;
        println!("frame {next}");
        *next += 1;
    }
    Ok(())
}

/// A region or the vector has ended, or the card was lost again while a session began.
fn is_about_the_card(error: &anyhow::Error) -> bool {
    use Cause::{Asleep, CardLost, DeviceWithheld, NoDevice, NotTaken};
    let Some(error) = error.downcast_ref::<peermem::Error>() else {
        return false;
    };
    matches!(
        error.cause(),
        Some(Asleep | CardLost | DeviceWithheld | NoDevice | NotTaken)
    ) || error.errno() == rustix::io::Errno::KEYREVOKED.raw_os_error()
}

fn receive(frames: usize, address: &str) -> Result<()> {
    let mut sender = Link::new(TcpStream::connect(address)?, frames as u32)?;
    let buffer = Buffer::new(sender.pair.domain(), frames * FRAME)?;
    for number in 0..frames {
        let slot = buffer.local(number * FRAME, FRAME);
        sender.pair.post_receive(number as u64, slot)?;
    }
    sender.say("ready")?;
    for number in 0..frames {
        sender.pair.receives().wait(LIMIT)?.ok()?;
        let is_right = buffer.read(number * FRAME, FRAME) == frame(number);
        ensure!(is_right, "frame {number} is wrong");
    }
    println!("received {frames} frames, all as the card sent them");
    Ok(())
}
