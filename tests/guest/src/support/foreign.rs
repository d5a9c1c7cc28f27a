// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files through which other drivers let a process map their memory.

use super::{pci, run};
use anyhow::{Context, Result};
use peermem_drivers::{dmabuf, open, vfio};
use peermem_harness::device::Device;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The ways in which `/dev/vendor` maps memory.
pub enum Vendor {
    Bar,
    Buffer,
    Pages,
    MixedBar,
    MixedBarWithoutIo,
}

/// A file, and the offset at which it maps the memory.
pub(super) type Source = (File, u64);

pub(super) fn sysfs(device: Device, offset: u64) -> Result<Source> {
    let name = format!("resource{}", pci::MEMORY_BAR);
    Ok((pci::open(device, &name)?, offset))
}

impl Vendor {
    pub fn open(self, offset: u64) -> Result<Source> {
        Ok((open("/dev/vendor")?, ((self as u64) << 40) + offset))
    }
}

/// uio can map a BAR only from its start.
pub(super) fn uio(device: Device) -> Result<Source> {
    let entry = fs::read_dir(device.sysfs().join("uio"))?.next();
    let name = entry.context("no uio device")??.file_name();
    Ok((open(Path::new("/dev").join(name))?, 0))
}

pub(super) fn vfio(device: Device, offset: u64) -> Result<Source> {
    let file = vfio::open_device(device.bdf)?;
    Ok((file, vfio::bar_offset(pci::MEMORY_BAR) + offset))
}

pub fn cma_heap(length: usize) -> Result<Source> {
    if !Path::new(dmabuf::CMA_HEAP).exists() {
        run(&["modprobe", "cma_heap"])?;
    }
    Ok((dmabuf::from_cma_heap(length)?.into(), 0))
}

/// With `O_SYNC` its mappings are not cached.
pub fn open_dev_mem(flags: i32) -> Result<File> {
    let mut options = File::options();
    Ok(options
        .read(true)
        .write(true)
        .custom_flags(flags)
        .open("/dev/mem")?)
}
