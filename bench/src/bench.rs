// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the cases share: the NIC, the meter and a supply of memory.

use crate::case::{Kind, PAGE};
use crate::memory::{Mmap, fresh_bytes};
use crate::meter::Meter;
use crate::plan::{HUGE_BAR, Setup};
use anyhow::{Context, Result, bail};
use peermem::{Bar, BarRange, Control, Options, Region};
use peermem_verbs::{
    Access, Buffer, Completion, CompletionQueue, Device, Loopback, MemoryRegion, Port,
    ProtectionDomain, Remote, Request,
};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

/// rxe numbers MRs in turn, and its table gains a level at 4,096 and at 262,144. Starting past the
/// first step keeps the early cases from being cheaper than the later ones.
const WARM_UP: usize = 4096;
const QUEUE_DEPTH: u32 = 64;
/// Counted in polls, as reading the clock would be measured.
const PATIENCE: u32 = 50_000_000;

/// The hardware to measure on.
#[derive(clap::Args)]
pub struct Hardware {
    /// The RDMA device [default: the first]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// That device's IP address, for libfabric
    #[arg(long, value_name = "IP")]
    pub address: Option<String>,
    /// A BAR with 256 MiB of plain memory. It is OVERWRITTEN
    #[arg(long, value_name = "BDF:INDEX")]
    bar: Option<Bar>,
    /// A BAR with 8 GiB of plain memory. It is OVERWRITTEN
    #[arg(long, value_name = "BDF:INDEX")]
    huge_bar: Option<Bar>,
    /// A block device of 64 MiB or more. It is OVERWRITTEN
    #[arg(long, value_name = "PATH")]
    pub disk: Option<PathBuf>,
}

pub struct Bench {
    pub setup: Setup,
    pub meter: Meter,
    pub hardware: Hardware,
    pub domain: ProtectionDomain,
    port: Port,
}

impl Bench {
    pub fn new(setup: Setup, hardware: Hardware, meter: Meter) -> Result<Self> {
        let device = match &hardware.device {
            Some(name) => Device::open(name),
            None => Device::open_first(),
        }?;
        let this = Self {
            setup,
            meter,
            hardware,
            domain: ProtectionDomain::new(&device)?,
            port: device.port(None, None)?,
        };
        let page = Mmap::small_pages(PAGE)?;
        (0..WARM_UP).try_for_each(|_| this.register(&page).map(drop))?;
        Ok(this)
    }

    pub fn connect(&self) -> Result<Loopback> {
        Ok(Loopback::new(&self.domain, &self.port, QUEUE_DEPTH)?)
    }

    /// Writes the first and the last page of an MR of `length` bytes, whose start `view` shows.
    pub fn check(&self, start: Remote, view: &Mmap, length: usize) -> Result<()> {
        let (pair, buffer) = (self.connect()?, Buffer::new(&self.domain, PAGE)?);
        [0, length - PAGE].into_iter().try_for_each(|offset| {
            let (bytes, from) = (fresh_bytes(PAGE), buffer.local(0, PAGE));
            let address = start.address + offset as u64;
            let to = Remote { address, ..start };
            buffer.write(0, &bytes);
            pair.initiator.post(0, Request::Write { from, to })?;
            completion(pair.initiator.sends())?.ok()?;
            view.check_at(offset, &bytes)
        })
    }

    /// A BAR for a range of `size`.
    pub fn bar(&self, size: usize) -> Result<Bar> {
        match size {
            HUGE_BAR => self.hardware.huge_bar.context("it needs --huge-bar"),
            _ => self.hardware.bar.context("it needs --bar"),
        }
    }

    pub fn region(&self, kind: Kind, size: usize) -> Result<Region> {
        let (control, options) = (Control::open()?, Options::default());
        let whole = BarRange::new(0, size as u64);
        Ok(match kind {
            Kind::Cma => control.create_cma(size as u64, options)?,
            Kind::Pages => control.create_host(size as u64, options)?,
            Kind::Bar => control.create_bar(self.bar(size)?, &[whole], options)?,
            _ => bail!("{kind} memory is not a region"),
        })
    }

    pub fn map(&self, kind: Kind, size: usize) -> Result<Mmap> {
        match kind {
            Kind::Host => Mmap::small_pages(size),
            Kind::Huge => Mmap::huge_pages(size),
            Kind::Cma | Kind::Pages | Kind::Bar => Mmap::shared(self.region(kind, size)?, size),
            Kind::Adopted => {
                let bar = self.bar(size)?;
                let path = bar.device.sysfs().join(format!("resource{}", bar.index));
                Mmap::shared(peermem_drivers::open(path)?, size)
            }
        }
    }

    /// Plain `ibv_reg_mr`, whatever the kind of memory.
    pub fn register(&self, memory: &Mmap) -> Result<MemoryRegion> {
        self.register_part(memory, 0, memory.length())
    }

    pub fn register_part(
        &self,
        memory: &Mmap,
        offset: usize,
        length: usize,
    ) -> Result<MemoryRegion> {
        assert!(offset + length <= memory.length());
        let start = memory.as_ptr().wrapping_add(offset);
        // SAFETY: No reference points into the mapping, and no allocator uses it.
        Ok(unsafe { MemoryRegion::register(&self.domain, start, length, Access::READ_WRITE) }?)
    }

    /// Registers the start of `dmabuf` under the addresses from `start`, and closes it.
    pub fn import(&self, dmabuf: OwnedFd, start: *mut u8, length: usize) -> Result<MemoryRegion> {
        let (part, access) = ((dmabuf.as_fd(), 0), Access::READ_WRITE);
        // SAFETY: No reference points into the memory, and no receive is posted there.
        Ok(unsafe { MemoryRegion::register_dmabuf(&self.domain, part, start, length, access) }?)
    }
}

/// Waits for a completion without sleeping. Yielding lets a software NIC's worker have the CPU.
pub fn completion(queue: &CompletionQueue) -> Result<Completion> {
    for _ in 0..PATIENCE {
        if let Some(completion) = queue.poll()? {
            return Ok(completion);
        }
        std::thread::yield_now();
    }
    bail!("a work request never completed")
}
