// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stand-in NIC of `tests/kmod/edu_nic.c`, which maps its MRs in the IOMMU as a real one does.

use crate::case::PAGE;
use crate::memory::{Mmap, fresh_bytes};
use anyhow::{Context, Result, ensure};
use peermem::PciAddress;
use peermem_drivers::edu::{Importer, Registration};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

/// The path of its node.
pub struct Edu(String);

/// Deregistered on drop.
pub struct EduMr(File);

impl Edu {
    pub fn new(device: Option<PciAddress>) -> Result<Self> {
        let device = device.context("it needs --edu")?;
        let domain = fs::read_to_string(device.sysfs().join("iommu_group/type"))?;
        ensure!(
            domain.trim() == "DMA",
            "{device} is not behind a strict IOMMU"
        );
        Ok(Self(format!("/dev/edu-{device}")))
    }

    /// Makes soft-RoCE import as `device`, since VFIO exports only to a PCI function.
    pub fn lend_to_rxe(device: PciAddress) -> Result<()> {
        // A registration widens the device's DMA mask.
        Self(format!("/dev/edu-{device}")).register(&Mmap::small_pages(PAGE)?, PAGE)?;
        Ok(fs::write(
            "/sys/module/rdma_rxe/parameters/dmabuf_device",
            device.to_string(),
        )?)
    }

    pub fn register(&self, memory: &Mmap, length: usize) -> Result<EduMr> {
        self.request(Importer::Peer, -1, memory.as_ptr().addr(), length)
    }

    pub fn import(&self, dmabuf: &OwnedFd, length: usize) -> Result<EduMr> {
        self.request(Importer::Dynamic, dmabuf.as_raw_fd(), 0, length)
    }

    fn request(&self, importer: Importer, fd: i32, address: usize, length: usize) -> Result<EduMr> {
        let (address, length) = (address as u64, length as u64);
        let registration = Registration {
            importer,
            fd,
            address,
            length,
            writable: 1,
            dma_bits: 48,
        };
        // SAFETY: No reference points into an `Mmap`.
        unsafe { registration.make(&self.0) }.map(EduMr)
    }
}

impl EduMr {
    /// Has the device write to the start of the MR, which `view` shows.
    pub fn check(&self, view: &Mmap) -> Result<()> {
        let bytes = fresh_bytes(2048);
        self.0.write_all_at(&bytes, 0)?;
        view.check_start(&bytes)
    }
}
