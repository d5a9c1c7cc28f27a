// SPDX-License-Identifier: MIT OR Apache-2.0

//! The demo's program in each guest: it owns memory, or is the peer, as the host orders.

use anyhow::{Context, Result};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use peermem::{Access, Bar, BarRange, Control, Mapping, Mr, Options, Region};
use peermem_demo::{LENGTH, Memory, Order, RANGE_OFFSET, matching, pattern};
use peermem_verbs::{Buffer, Device, MemoryRegion, ProtectionDomain, QueuePair, Remote, Request};
use serde_json::{Value, json};
use std::fs::File;
use std::time::Duration;
use std::{env, io};

const PATIENCE: Duration = Duration::from_secs(120);

/// A region that the peer can reach.
struct Offer {
    mr: Mr,
    mapping: Mapping,
    region: Region,
}

impl Offer {
    fn new(domain: &ProtectionDomain, memory: Memory) -> Result<Self> {
        let (control, length) = (Control::open()?, LENGTH as u64);
        let region = match memory {
            Memory::Bar => {
                let bar = Bar::new(env::var("PEERMEM_BDF")?.parse()?, 2);
                let range = BarRange::new(RANGE_OFFSET, length);
                control.create_bar(bar, &[range], Options::default())?
            }
            Memory::Host => control.create_host(length, Options::default())?,
            Memory::Cma => control.create_cma(length, Options::default())?,
        };
        let mapping = region.map()?;
        let mr = mapping.register(domain, Access::READ_WRITE)?;
        Ok(Self {
            mr,
            mapping,
            region,
        })
    }
}

/// What a program that has never heard of peermem does. Returns the errno of `ibv_reg_mr`.
fn register_sysfs_mapping(domain: &ProtectionDomain) -> Result<Option<i32>> {
    let path = format!(
        "/sys/bus/pci/devices/{}/resource2",
        env::var("PEERMEM_BDF")?
    );
    let file = File::options().read(true).write(true).open(path)?;
    let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let access = peermem_verbs::Access::READ_WRITE;
    // SAFETY: the kernel picks an unused address, and only the MR uses the mapping.
    unsafe {
        let start = mmap(
            None,
            LENGTH.try_into()?,
            protection,
            MapFlags::MAP_SHARED,
            file,
            0,
        )?;
        let error = MemoryRegion::register(domain, start.as_ptr().cast(), LENGTH, access).err();
        munmap(start, LENGTH)?;
        error.map(|error| error.errno().context(error)).transpose()
    }
}

struct Guest {
    domain: ProtectionDomain,
    buffer: Buffer,
    pair: Option<QueuePair>,
    offer: Option<Offer>,
}

impl Guest {
    fn pair(&self) -> Result<&QueuePair> {
        self.pair.as_ref().context("there is no queue pair")
    }

    fn offer(&self) -> Result<&Offer> {
        self.offer.as_ref().context("there is no region")
    }

    fn write(&self, to: Remote, seed: u64) -> Result<()> {
        self.buffer.write(0, &pattern(seed));
        let from = self.buffer.local(0, LENGTH);
        self.pair()?.run(Request::Write { from, to }, PATIENCE)?;
        Ok(())
    }

    fn stream(&self, to: Remote) -> Result<Value> {
        let mut count = 0;
        let error = loop {
            match self.write(to, fastrand::u64(..)) {
                Ok(()) if count == 0 => println!("{}", Value::Null),
                Ok(()) => {}
                Err(error) => break error.downcast::<peermem_verbs::Error>()?,
            }
            count += 1;
        };
        Ok(json!([count, error.status().context(error)?.to_string()]))
    }

    fn obey(&mut self, order: Order) -> Result<Value> {
        Ok(match order {
            Order::RegisterSysfsMapping => json!(register_sysfs_mapping(&self.domain)?),
            Order::Listen => {
                let port = self.domain.device().port(None, None)?;
                let pair = self.pair.insert(QueuePair::new(&self.domain, &port, 1)?);
                json!(pair.endpoint().to_string())
            }
            Order::Connect(peer) => json!(self.pair()?.connect(&peer.parse()?)?),
            Order::Offer(memory) => {
                let mr = &self.offer.insert(Offer::new(&self.domain, memory)?).mr;
                let (address, key) = (mr.address(), mr.rkey());
                json!(Remote { address, key }.to_string())
            }
            Order::Compare(seed) => {
                json!(matching(
                    &self.offer()?.mapping.to_vec(0, LENGTH)?,
                    &pattern(seed)
                ))
            }
            Order::Fill(seed) => json!(self.offer()?.mapping.write(0, &pattern(seed))?),
            Order::Revoke => {
                let region = &self.offer()?.region;
                region.revoke()?;
                json!(region.status().reason.name())
            }
            Order::Write(to, seed) => json!(self.write(to.parse()?, seed)?),
            Order::Read(from, seed) => {
                let (from, to) = (from.parse()?, self.buffer.local(0, LENGTH));
                self.pair()?.run(Request::Read { from, to }, PATIENCE)?;
                json!(matching(&self.buffer.read(0, LENGTH), &pattern(seed)))
            }
            Order::Stream(to) => self.stream(to.parse()?)?,
        })
    }
}

fn main() -> Result<()> {
    let domain = ProtectionDomain::new(&Device::open_first()?)?;
    let buffer = Buffer::new(&domain, LENGTH)?;
    let mut guest = Guest {
        domain,
        buffer,
        pair: None,
        offer: None,
    };
    for line in io::stdin().lines() {
        println!("{}", guest.obey(serde_json::from_str(&line?)?)?);
    }
    Ok(())
}
