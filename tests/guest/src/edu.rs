// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stand-in NIC of `tests/kmod/edu_nic.c`, which does real DMA. It serves where the emulated
//! ConnectX cannot: as other drivers, with narrow masks, on arm64, and to try a stale DMA address.

use crate::support::{
    KernelModule, Kind, Memory, Mmap, assert_bytes, latest_refusal, pattern, read_text, wait_until,
};
use anyhow::{Context, Result};
use nix::errno::Errno;
use peermem::{Cause, Refusal, Route};
pub use peermem_drivers::edu::Importer;
use peermem_drivers::edu::Registration;
use peermem_harness::device::{self, Device, Model};
use peermem_harness::{Means, has, host};
use serde_json::json;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

/// irdma's way to be revoked, where the kernel has it. The ConnectX's real driver shows the other.
pub fn revocable_importer() -> Importer {
    match has(Means::PinnedRevocable) {
        true => Importer::Revocable,
        false => Importer::Dynamic,
    }
}

/// The DMA addresses of an MR.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Layout {
    pub entries: u64,
    pub first_address: u64,
    pub highest_address: u64,
    pub total_length: u64,
}

mod ioctl {
    nix::ioctl_read!(get_layout, b'e', 1, super::Layout);
    nix::ioctl_write_ptr!(poke, b'e', 2, u64);
}

/// The driver, loaded until drop. Make it before any MR, so that it is dropped after them.
pub struct Driver {
    _module: KernelModule,
}

impl Driver {
    pub fn load() -> Result<Self> {
        KernelModule::load("edu_nic", &[]).map(|_module| Self { _module })
    }

    /// The device that reaches all memory.
    pub fn edu(&self) -> Edu {
        self.on(device::EDU)
    }

    pub fn on(&self, device: Device) -> Edu {
        let Model::Edu(dma_bits) = device.model else {
            panic!("{} is not an edu device", device.id);
        };
        Edu { device, dma_bits }
    }
}

#[derive(Clone, Copy)]
pub struct Edu {
    device: Device,
    /// The DMA mask that the driver sets.
    pub dma_bits: u32,
}

impl Edu {
    /// All of `memory`, writable. On the dma-buf route it must be a region.
    pub fn register(self, route: Route, memory: &Memory) -> Result<EduMr> {
        self.register_start(route, memory, memory.map.length())
    }

    /// The first `length` bytes of `memory`.
    pub fn register_start(self, route: Route, memory: &Memory, length: usize) -> Result<EduMr> {
        match route {
            Route::Peer => self.request(Importer::Peer, -1, memory.map.address(0), length, true),
            _ => self.import(Importer::Dynamic, memory.region().export()?, 0, length),
        }
    }

    pub fn register_map(self, importer: Importer, map: &Mmap, writable: bool) -> Result<EduMr> {
        self.request(importer, -1, map.address(0), map.length(), writable)
    }

    pub fn import(
        self,
        importer: Importer,
        dmabuf: impl AsFd,
        offset: u64,
        length: usize,
    ) -> Result<EduMr> {
        self.request(importer, dmabuf.as_fd().as_raw_fd(), offset, length, true)
    }

    /// Writes the 8 bytes of a DMA address to that address, whether or not it is mapped.
    pub fn poke(self, address: u64) -> Result<()> {
        // SAFETY: the argument has the ioctl's type.
        unsafe { ioctl::poke(peermem_drivers::open(self.node())?.as_raw_fd(), &address) }?;
        Ok(())
    }

    /// Checks that the IOMMU stops a write to `address`.
    pub fn assert_faults(self, address: u64) -> Result<()> {
        let before = iommu_faults()?;
        self.poke(address)?;
        wait_until("the IOMMU reports a fault", || Ok(iommu_faults()? > before))
    }

    fn node(self) -> String {
        format!("/dev/edu-{}", self.device.bdf)
    }

    fn request(
        self,
        importer: Importer,
        fd: i32,
        address: u64,
        length: usize,
        writable: bool,
    ) -> Result<EduMr> {
        let registration = Registration {
            importer,
            fd,
            address,
            length: length as u64,
            writable: writable.into(),
            dma_bits: self.dma_bits,
        };
        // SAFETY: no reference points into an `Mmap`.
        unsafe { registration.make(&self.node()) }.map(EduMr)
    }
}

/// What the device moves at most in one transfer, which takes a quarter of a second.
const TRANSFER: usize = 4096;

/// Deregistered on drop.
pub struct EduMr(File);

impl EduMr {
    pub fn write(&self, offset: usize, bytes: &[u8]) -> std::io::Result<()> {
        let mut parts = bytes.chunks(TRANSFER).zip((offset..).step_by(TRANSFER));
        parts.try_for_each(|(part, at)| self.0.write_all_at(part, at as u64))
    }

    pub fn read(&self, offset: usize, length: usize) -> std::io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        for (part, at) in bytes.chunks_mut(TRANSFER).zip((offset..).step_by(TRANSFER)) {
            self.0.read_exact_at(part, at as u64)?;
        }
        Ok(bytes)
    }

    pub fn layout(&self) -> nix::Result<Layout> {
        let mut layout = Layout::default();
        // SAFETY: the argument has the ioctl's type.
        unsafe { ioctl::get_layout(self.0.as_raw_fd(), &mut layout) }?;
        Ok(layout)
    }

    /// Checks a write and a read by DMA of the 3,000 bytes at `offset` of `memory`, which the MR
    /// covers from its start. The bytes on each side must not change.
    pub fn assert_reaches(&self, kind: Kind, memory: &Memory, offset: usize) -> Result<()> {
        const LENGTH: usize = 3000;
        const MARGIN: usize = 16;

        let mut expected = pattern(fastrand::u64(..), LENGTH + 2 * MARGIN);
        memory.write(offset - MARGIN, &expected)?;
        let payload = &mut expected[MARGIN..][..LENGTH];
        assert_bytes(&self.read(offset, LENGTH)?, payload);

        fastrand::fill(payload);
        self.write(offset, payload)?;
        let (start, length) = (offset - MARGIN, expected.len());
        let found = match kind {
            Kind::Cma => read_physical(physical_address(memory)? + start as u64, length)?,
            _ => memory.read(start, length)?,
        };
        assert_bytes(&found, &expected);
        Ok(())
    }

    /// Checks that the driver has been told to stop.
    #[track_caller]
    pub fn assert_revoked(&self) {
        assert_eq!(self.layout().err(), Some(Errno::EKEYREVOKED));
    }

    /// Writes changing bytes to the start of the MR until `end` has run, which must revoke it.
    pub fn assert_cut_off_by(&self, end: impl FnOnce() -> Result<()>) -> Result<()> {
        let completed = AtomicU64::new(0);
        let start = std::time::Instant::now();
        let error = thread::scope(|scope| {
            let writer = scope.spawn(|| {
                while start.elapsed() < crate::support::PATIENCE {
                    self.write(0, &pattern(completed.load(SeqCst), 512))?;
                    completed.fetch_add(1, SeqCst);
                }
                std::io::Result::Ok(())
            });
            wait_until("a write completes", || Ok(completed.load(SeqCst) > 0))?;
            end()?;
            let outcome = writer.join().expect("the writer panicked");
            outcome.err().context("the writes never failed")
        })?;
        assert_eq!(error.raw_os_error(), Some(Errno::EKEYREVOKED as i32));
        Ok(())
    }
}

/// Checks the errno of a registration that must fail and the cause that the module logged.
#[track_caller]
pub fn assert_refused<T>(result: Result<T>, errno: Errno, cause: Cause) -> Refusal {
    assert_eq!(errno_of(result), errno);
    let refusal = latest_refusal().expect("the log of refusals");
    assert_eq!(refusal.cause, cause, "{refusal}");
    refusal
}

#[track_caller]
pub fn errno_of<T>(result: Result<T>) -> Errno {
    let error = result.err().expect("it was registered");
    error.downcast().expect("the driver's errno")
}

pub fn physical_address(memory: &Memory) -> Result<u64> {
    let physical = memory.region().info()?.physical;
    physical.context("root sees physical addresses")
}

/// Has QEMU read the guest's RAM.
pub fn read_physical(address: u64, length: usize) -> Result<Vec<u8>> {
    let command = json!({"command-line": format!("xp /{length}xb {address:#x}")});
    let dump = host::qmp("human-monitor-command", command)?;
    let words = dump.as_str().context("a dump")?.split_whitespace();
    let digits = words.filter_map(|word| word.strip_prefix("0x"));
    digits.map(|it| Ok(u8::from_str_radix(it, 16)?)).collect()
}

/// Counts the IOMMU's fault interrupts, which unlike its messages have no rate limit.
fn iommu_faults() -> Result<u64> {
    let table = read_text("/proc/interrupts")?;
    let line = table
        .lines()
        .find(|line| line.ends_with("dmar0") || line.ends_with("arm-smmu-v3-evtq"));
    let words = line.context("no IOMMU")?.split_whitespace().skip(1);
    Ok(words.map_while(|word| word.parse::<u64>().ok()).sum())
}
