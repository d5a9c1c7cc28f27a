// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ways to get a dma-buf: ours, and the kernel's own.

use crate::bench::Bench;
use crate::case::Exporter;
use crate::memory::Mmap;
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use peermem::PciAddress;
use peermem_drivers::dmabuf::{from_cma_heap, from_udmabuf};
use peermem_drivers::{open, vfio};
use std::fs::{self, File};
use std::os::fd::OwnedFd;

/// A device that has no driver, lent to VFIO until drop.
struct Lent(PciAddress);

impl Lent {
    fn new(device: PciAddress) -> Result<Self> {
        fs::write(device.sysfs().join("driver_override"), "vfio-pci")?;
        let this = Self(device);
        fs::write("/sys/bus/pci/drivers/vfio-pci/bind", device.to_string())
            .context("binding vfio-pci, which must be loaded, to a device without a driver")?;
        Ok(this)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let _ = fs::write("/sys/bus/pci/drivers/vfio-pci/unbind", self.0.to_string());
        let _ = fs::write(self.0.sysfs().join("driver_override"), "\n");
        // VFIO leaves it disabled.
        let _ = fs::write(self.0.sysfs().join("enable"), "1");
    }
}

/// Memory that is allocated already, and can be exported again and again.
pub struct Source {
    pub view: Mmap,
    pub export: Box<dyn Fn() -> Result<OwnedFd>>,
    _lent: Option<Lent>,
}

impl Source {
    pub fn new(bench: &Bench, exporter: Exporter, size: usize) -> Result<Self> {
        let mut lent = None;
        let (view, export): (_, Box<dyn Fn() -> _>) = match exporter {
            Exporter::Region(kind) => {
                let region = bench.region(kind, size)?;
                (
                    Mmap::shared(&region, size)?,
                    Box::new(move || Ok(region.export()?)),
                )
            }
            Exporter::Vfio => {
                let bar = bench.bar(size)?;
                lent = Some(Lent::new(bar.device)?);
                let device = vfio::open_device(&bar.device.to_string())?;
                (
                    Mmap::shared_at(&device, vfio::bar_offset(bar.index).try_into()?, size)?,
                    Box::new(move || vfio::export(&device, bar.index, size)),
                )
            }
            // A heap exports only as it allocates.
            Exporter::Heap => {
                let buffer = from_cma_heap(size)?;
                (
                    Mmap::shared(&buffer, size)?,
                    Box::new(move || Ok(buffer.try_clone()?)),
                )
            }
            Exporter::Udmabuf => {
                let (pages, device) = (huge_file(size)?, open("/dev/udmabuf")?);
                (
                    Mmap::shared(&pages, size)?,
                    Box::new(move || from_udmabuf(&device, &pages, size)),
                )
            }
        };
        Ok(Self {
            view,
            export,
            _lent: lent,
        })
    }
}

fn huge_file(size: usize) -> Result<File> {
    let flags = MFdFlags::MFD_HUGETLB | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create(c"pages", flags)?);
    file.set_len(size as u64)?;
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
    Mmap::shared(&file, size)
        .context("it needs that much in vm.nr_hugepages")?
        .touch();
    Ok(file)
}
