// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the cases share: the NIC, the meter and a supply of memory.

use crate::case::{Kind, PAGE};
use crate::memory::{Mmap, fresh_bytes};
use crate::meter::Meter;
use crate::plan::HUGE_BAR;
use anyhow::{Context, Result, bail};
use peermem::{Bar, BarRange, Control, Options, PciAddress, Region};
use peermem_verbs::{
    Access, Buffer, Completion, CompletionQueue, Device, Loopback, MemoryRegion, Port,
    ProtectionDomain, Remote, Request,
};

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
    /// A BAR with 256 MiB of plain memory. Its first 2 MiB are OVERWRITTEN
    #[arg(long, value_name = "BDF:INDEX")]
    bar: Option<Bar>,
    /// A BAR of 8 GiB, which is never read or written
    #[arg(long, value_name = "BDF:INDEX")]
    huge_bar: Option<Bar>,
    /// QEMU's `edu`, bound to the tests' `edu_nic`
    #[arg(long, value_name = "BDF")]
    pub edu: Option<PciAddress>,
    /// A second one in an identity domain, for soft-RoCE to import dma-bufs as
    #[arg(long, value_name = "BDF")]
    pub importer: Option<PciAddress>,
}

pub struct Bench {
    pub meter: Meter,
    pub hardware: Hardware,
    pub domain: ProtectionDomain,
    port: Port,
}

impl Bench {
    pub fn new(hardware: Hardware, meter: Meter) -> Result<Self> {
        let device = match &hardware.device {
            Some(name) => Device::open(name),
            None => Device::open_first(),
        }?;
        let this = Self {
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

    /// Writes a page to the start of an MR, which `view` shows.
    pub fn check(&self, to: Remote, view: &Mmap) -> Result<()> {
        let (pair, buffer) = (self.connect()?, Buffer::new(&self.domain, PAGE)?);
        let (bytes, from) = (fresh_bytes(PAGE), buffer.local(0, PAGE));
        buffer.write(0, &bytes);
        pair.initiator.post(0, Request::Write { from, to })?;
        completion(pair.initiator.sends())?.ok()?;
        view.check_start(&bytes)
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
            Kind::Bar => control.create_bar(self.bar(size)?, &[whole], options)?,
            _ => bail!("{kind} memory is not a region"),
        })
    }

    pub fn map(&self, kind: Kind, size: usize) -> Result<Mmap> {
        match kind {
            Kind::Host => Mmap::small_pages(size),
            Kind::Huge => Mmap::huge_pages(size),
            Kind::Cma | Kind::Bar => Mmap::shared(self.region(kind, size)?, size),
            Kind::Adopted => {
                let bar = self.bar(size)?;
                let path = bar.device.sysfs().join(format!("resource{}", bar.index));
                Mmap::shared(peermem_drivers::open(path)?, size)
            }
        }
    }

    /// Plain `ibv_reg_mr`, whatever the kind of memory.
    pub fn register(&self, memory: &Mmap) -> Result<MemoryRegion> {
        let (start, length) = (memory.as_ptr(), memory.length());
        // SAFETY: No reference points into the mapping, and no allocator uses it.
        Ok(unsafe { MemoryRegion::register(&self.domain, start, length, Access::READ_WRITE) }?)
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
