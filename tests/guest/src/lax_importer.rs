// SPDX-License-Identifier: MIT OR Apache-2.0

//! The dma-buf importer of `tests/kmod/lax_importer.c`, which ignores invalidation.

use crate::support::{KernelModule, pci, wait_until};
use anyhow::Result;
use nix::errno::Errno;
use peermem_harness::device::Device;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

#[repr(C)]
struct Attach {
    fd: i32,
    bus: u32,
    devfn: u32,
    as_child: u32,
    base_class: u32,
}

mod ioctl {
    nix::ioctl_write_ptr!(attach, b'l', 0, super::Attach);
    nix::ioctl_none!(map, b'l', 1);
    nix::ioctl_none!(unmap, b'l', 2);
    nix::ioctl_none!(invalidations, b'l', 3);
    nix::ioctl_write_ptr_bad!(read_pages, nix::request_code_none!(b'l', 4), u8);
    nix::ioctl_none!(borrow, b'l', 5);
    nix::ioctl_none!(give_back, b'l', 6);
}

/// The device that the importer attaches as.
#[derive(Clone, Copy, Debug)]
pub enum Identity {
    Function(Device),
    /// A device below the PCI function. It cannot map.
    ChildOf(Device),
    /// The function, with another PCI base class.
    Reclassed(Device, u8),
}

/// The driver, loaded until drop. Make it before any attachment.
pub struct LaxImporter {
    _module: KernelModule,
}

impl LaxImporter {
    pub fn load() -> Result<Self> {
        KernelModule::load("lax_importer", &[]).map(|_module| Self { _module })
    }

    pub fn attach(&self, identity: Identity, dmabuf: impl AsFd) -> Result<Attachment> {
        let (device, as_child, base_class) = match identity {
            Identity::Function(device) => (device, false, 0),
            Identity::ChildOf(device) => (device, true, 0),
            Identity::Reclassed(device, class) => (device, false, class),
        };
        let fields = device.bdf.split([':', '.']);
        let address = fields.map(|field| u32::from_str_radix(field, 16));
        let address = address.collect::<Result<Vec<_>, _>>()?;
        let arguments = Attach {
            fd: dmabuf.as_fd().as_raw_fd(),
            bus: address[1],
            devfn: (address[2] << 3) | address[3],
            as_child: as_child.into(),
            base_class: base_class.into(),
        };
        let file = File::open("/dev/lax-importer")?;
        // SAFETY: the argument has the ioctl's type.
        unsafe { ioctl::attach(file.as_raw_fd(), &arguments) }?;
        Ok(Attachment(file))
    }

    pub fn return_page(&self) -> Result<()> {
        // SAFETY: the command takes no argument.
        unsafe { ioctl::give_back(File::open("/dev/lax-importer")?.as_raw_fd()) }?;
        Ok(())
    }

    /// Attaches and maps.
    pub fn import(&self, device: Device, dmabuf: impl AsFd) -> Result<Attachment> {
        pci::set_up_dma(device)?;
        let attachment = self.attach(Identity::Function(device), dmabuf)?;
        attachment.map()?;
        Ok(attachment)
    }
}

/// It holds its dma-buf. It unmaps and detaches on drop.
pub struct Attachment(File);

impl Attachment {
    pub fn map(&self) -> Result<(), Errno> {
        // SAFETY: the command takes no argument.
        unsafe { ioctl::map(self.0.as_raw_fd()) }.map(drop)
    }

    pub fn unmap(&self) -> Result<(), Errno> {
        // SAFETY: the command takes no argument.
        unsafe { ioctl::unmap(self.0.as_raw_fd()) }.map(drop)
    }

    /// The bytes of the pages that its table lists. The dma-buf has `length` bytes.
    pub fn pages(&self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        // SAFETY: the buffer is as long as the dma-buf.
        let count = unsafe { ioctl::read_pages(self.0.as_raw_fd(), bytes.as_mut_ptr()) }?;
        bytes.truncate(count as usize);
        Ok(bytes)
    }

    pub fn borrow_page(&self) -> Result<(), Errno> {
        // SAFETY: the command takes no argument.
        unsafe { ioctl::borrow(self.0.as_raw_fd()) }.map(drop)
    }

    pub fn invalidations(&self) -> Result<i32, Errno> {
        // SAFETY: the command takes no argument.
        unsafe { ioctl::invalidations(self.0.as_raw_fd()) }
    }

    pub fn wait_for_invalidation(&self) -> Result<()> {
        wait_until("the importer is told", || Ok(self.invalidations()? > 0))
    }
}
