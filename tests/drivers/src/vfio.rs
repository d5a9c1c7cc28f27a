// SPDX-License-Identifier: MIT OR Apache-2.0

//! A device that is bound to `vfio-pci`, from `<linux/vfio.h>`.

use crate::{OPEN_FLAGS, call, call_for_fd, open};
use anyhow::{Context, Result};
use nix::libc::Ioctl;
use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::ptr;

const SET_IOMMU: Ioctl = 0x3b66;
const GROUP_SET_CONTAINER: Ioctl = 0x3b68;
const GROUP_GET_DEVICE_FD: Ioctl = 0x3b6a;
const DEVICE_RESET: Ioctl = 0x3b6f;
const IOMMU_MAP_DMA: Ioctl = 0x3b71;
const DEVICE_FEATURE: Ioctl = 0x3b75;
const TYPE1V2_IOMMU: usize = 3;
const GET_DMA_BUF: u32 = (1 << 16) | 11;

/// Opens the device in a container of its own, which the file keeps alive.
pub fn open_device(bdf: &str) -> Result<File> {
    open_with_container(bdf).map(|(device, _)| device)
}

/// As [`open_device`], and returns that container second.
pub fn open_with_container(bdf: &str) -> Result<(File, File)> {
    let group = fs::read_link(format!("/sys/bus/pci/devices/{bdf}/iommu_group"))?;
    let group = open(Path::new("/dev/vfio").join(group.file_name().context("no group")?))?;
    let (container, name) = (open("/dev/vfio/vfio")?, CString::new(bdf)?);
    let iommu = ptr::without_provenance::<u8>(TYPE1V2_IOMMU);
    // SAFETY: Each argument is what its command takes.
    unsafe {
        call(&group, GROUP_SET_CONTAINER, &container.as_raw_fd())?;
        call(&container, SET_IOMMU, iommu)?;
        let device = call_for_fd(&group, GROUP_GET_DEVICE_FD, name.as_ptr())?;
        Ok((device.into(), container))
    }
}

/// Has the type 1 driver map memory of this process at `iova`, for reading and writing.
pub fn map_dma(container: &File, address: u64, length: usize, iova: u64) -> Result<()> {
    /// The size and the flags; the address, the I/O address and the length.
    #[repr(C)]
    struct Map([u32; 2], [u64; 3]);
    let map = Map([size_of::<Map>() as u32, 3], [address, iova, length as u64]);
    // SAFETY: The argument is what the command takes.
    unsafe { call(container, IOMMU_MAP_DMA, &map) }.map(drop)
}

/// Where the device's file maps a BAR.
pub fn bar_offset(index: u8) -> u64 {
    u64::from(index) << 40
}

/// Resets the device.
pub fn reset(device: &File) -> Result<()> {
    // SAFETY: The command takes no argument.
    unsafe { call(device, DEVICE_RESET, ptr::null::<u8>()) }.map(drop)
}

/// A dma-buf of the start of a BAR.
pub fn export(device: &File, bar: u8, length: usize) -> Result<OwnedFd> {
    /// The feature's size and flags; the BAR, two kinds of flags and a count; one range.
    #[repr(C)]
    struct Feature([u32; 2], [u32; 4], [u64; 2]);
    let header = [size_of::<Feature>() as u32, GET_DMA_BUF];
    let feature = Feature(header, [bar.into(), OPEN_FLAGS, 0, 1], [0, length as u64]);
    // SAFETY: The argument is what the command takes.
    unsafe { call_for_fd(device, DEVICE_FEATURE, &feature) }
}
