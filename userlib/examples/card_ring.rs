// SPDX-License-Identifier: MIT OR Apache-2.0

//! A card fills a ring in CMA by DMA, and the NIC sends each record on from there, with no copy.
//!
//! The card is QEMU's `edu`. A detector would make its own data, but `edu` can only pass on what it has
//! fetched, so each record starts out in a second region.

mod edu;
mod link;

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use edu::Edu;
use link::Link;
use peermem::{Access, Control, Options, PciAddress, TakenDevice};
use peermem_verbs::{Buffer, Local, Request};

const ADDRESS_BITS: u32 = 48;
const RING: usize = 64 << 10;
/// It does not divide the ring, so some records wrap around.
const RECORD: usize = 4000;
const RECORDS: usize = 20;
const LIMIT: Duration = Duration::from_secs(120);

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["stream", card, address] => stream(card.parse()?, address),
        ["receive", address] => receive(address),
        _ => bail!("usage: card_ring stream CARD HOST:PORT | receive HOST:PORT"),
    }
}

/// No byte is zero, and no record is like another.
fn record(number: usize) -> Vec<u8> {
    let stream = number * RECORD..(number + 1) * RECORD;
    stream.map(|at| (1 + at % 251) as u8).collect()
}

fn stream(card: PciAddress, address: &str) -> Result<()> {
    // If anything fails, giving the card back, as a drop does, stops its DMA and ends its attachments.
    let _taken = TakenDevice::take(card)?;
    let control = Control::open()?;
    let edu = Edu::new(&control, card)?;
    let options = Options::default().numa_node(card.numa_node()?).will_sync();
    let regions = (
        control.create_cma(RING as u64, options)?,
        control.create_cma(RING as u64, options)?,
    );
    // CMA is one run of addresses, with or without an IOMMU.
    let ring_on_bus = regions.0.attach(card, Some(ADDRESS_BITS))?.runs[0].address;
    let sensor_on_bus = regions.1.attach(card, Some(ADDRESS_BITS))?.runs[0].address;
    let (ring, sensor) = (regions.0.map_ring()?, regions.1.map()?);

    let listener = TcpListener::bind(address)?;
    println!("listening");
    let mut receiver = Link::new(listener.accept()?.0, 1)?;
    let mr = ring.register(receiver.pair.domain(), Access::empty())?;
    ensure!(receiver.hear()? == "ready");
    for number in 0..RECORDS {
        sensor.write(0, &record(number))?;
        sensor.sync_for_device(0, RECORD)?;
        edu.fetch(sensor_on_bus, RECORD)?;

        // The card wraps around by itself. For the CPU and the NIC, the record is in one piece.
        let head = number * RECORD % RING;
        let before_end = RECORD.min(RING - head);
        edu.store(0..before_end, ring_on_bus + head as u64)?;
        edu.store(before_end..RECORD, ring_on_bus)?;
        ring.sync_for_cpu(head, RECORD)?;
        let from = Local {
            address: mr.address() + head as u64,
            length: RECORD as u32,
            key: mr.lkey(),
        };
        receiver.pair.run(Request::Send { from }, LIMIT)?;
    }
    // The engine is idle. An attachment would outlive the program, and keep its region.
    regions.0.detach(card)?;
    regions.1.detach(card)?;
    println!("streamed {RECORDS} records by the {} route", mr.route());
    Ok(())
}

fn receive(address: &str) -> Result<()> {
    let mut sender = Link::new(TcpStream::connect(address)?, RECORDS as u32)?;
    let buffer = Buffer::new(sender.pair.domain(), RECORDS * RECORD)?;
    for number in 0..RECORDS {
        sender
            .pair
            .post_receive(number as u64, buffer.local(number * RECORD, RECORD))?;
    }
    sender.say("ready")?;
    for number in 0..RECORDS {
        sender.pair.receives().wait(LIMIT)?.ok()?;
        let is_right = buffer.read(number * RECORD, RECORD) == record(number);
        ensure!(is_right, "record {number} is wrong");
    }
    println!(
        "received {} bytes, all as the card sent them",
        RECORDS * RECORD
    );
    Ok(())
}
