// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files through which other drivers let a process map their memory.

use super::{pci, run};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{self, Ioctl};
use peermem_harness::device::Device;
use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;

/// Where `/dev/vendor` maps its coherent DMA buffer.
const VENDOR_BUFFER_OFFSET: u64 = 1 << 40;

// From <linux/vfio.h> and <linux/dma-heap.h>.
const VFIO_SET_IOMMU: Ioctl = 0x3b66;
const VFIO_GROUP_SET_CONTAINER: Ioctl = 0x3b68;
const VFIO_GROUP_GET_DEVICE_FD: Ioctl = 0x3b6a;
const VFIO_DEVICE_RESET: Ioctl = 0x3b6f;
const VFIO_TYPE1V2_IOMMU: usize = 3;
const VFIO_REGION_SHIFT: u32 = 40;
const DMA_HEAP_IOCTL_ALLOC: Ioctl = 0xc018_4800;

#[repr(C)]
struct HeapAllocation {
    length: u64,
    fd: u32,
    fd_flags: u32,
    heap_flags: u64,
}

/// A file, and the offset at which it maps the memory.
pub(super) type Source = (File, u64);

fn open(path: impl AsRef<Path>) -> Result<File> {
    let path = path.as_ref();
    let file = File::options().read(true).write(true).open(path);
    file.with_context(|| format!("opening {}", path.display()))
}

pub(super) fn sysfs(device: Device, offset: u64) -> Result<Source> {
    let name = format!("resource{}", pci::MEMORY_BAR);
    Ok((pci::open(device, &name)?, offset))
}

pub(super) fn vendor_bar(offset: u64) -> Result<Source> {
    Ok((open("/dev/vendor")?, offset))
}

pub(super) fn vendor_buffer() -> Result<Source> {
    vendor_bar(VENDOR_BUFFER_OFFSET)
}

/// uio can map a BAR only from its start.
pub(super) fn uio(device: Device) -> Result<Source> {
    let entry = fs::read_dir(device.sysfs().join("uio"))?.next();
    let name = entry.context("no uio device")??.file_name();
    Ok((open(Path::new("/dev").join(name))?, 0))
}

pub(super) fn vfio(device: Device, offset: u64) -> Result<Source> {
    let group = fs::read_link(device.sysfs().join("iommu_group"))?;
    let group = open(Path::new("/dev/vfio").join(group.file_name().context("no group")?))?;
    let container = open("/dev/vfio/vfio")?;
    let (group_fd, container_fd) = (group.as_raw_fd(), container.as_raw_fd());
    let name = CString::new(device.bdf)?;
    // SAFETY: each argument is what its command takes, and the new descriptor is ours. It keeps
    // the group and the container alive.
    let file = unsafe {
        Errno::result(libc::ioctl(
            group_fd,
            VFIO_GROUP_SET_CONTAINER,
            &container_fd,
        ))
        .context("joining a VFIO container")?;
        Errno::result(libc::ioctl(
            container_fd,
            VFIO_SET_IOMMU,
            VFIO_TYPE1V2_IOMMU,
        ))
        .context("choosing VFIO's IOMMU")?;
        let fd = libc::ioctl(group_fd, VFIO_GROUP_GET_DEVICE_FD, name.as_ptr());
        File::from_raw_fd(Errno::result(fd).context("opening the VFIO device")?)
    };
    let region = u64::from(pci::MEMORY_BAR) << VFIO_REGION_SHIFT;
    Ok((file, region + offset))
}

/// Resets the device behind a file of [`super::Kind::Vfio`].
pub fn reset_vfio(file: &File) -> Result<()> {
    // SAFETY: the command takes no argument.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), VFIO_DEVICE_RESET) })?;
    Ok(())
}

pub fn cma_heap(length: usize) -> Result<Source> {
    const HEAP: &str = "/dev/dma_heap/default_cma_region";
    if !Path::new(HEAP).exists() {
        run(&["modprobe", "cma_heap"])?;
    }
    let heap = open(HEAP)?;
    let mut allocation = HeapAllocation {
        length: length as u64,
        fd: 0,
        fd_flags: (libc::O_RDWR | libc::O_CLOEXEC) as u32,
        heap_flags: 0,
    };
    // SAFETY: the argument is what the command takes, and the new descriptor is ours.
    let file = unsafe {
        Errno::result(libc::ioctl(
            heap.as_raw_fd(),
            DMA_HEAP_IOCTL_ALLOC,
            &mut allocation,
        ))?;
        File::from_raw_fd(allocation.fd as _)
    };
    Ok((file, 0))
}
