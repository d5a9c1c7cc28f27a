// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every kind of memory that peermem serves, mapped and ready to register.

use super::pci::{self, Binding};
use super::{MIB, Mmap, Parameter, RxeAs, Vendor, foreign, on_connectx, on_dmabuf_route, pattern};
use anyhow::Result;
use peermem::{Adopted, BarRange, Control, Options, Region};
use peermem_harness::device::{self, Device, Model};
use peermem_harness::{Means, has, host};
use std::fs::File;
use std::os::fd::AsFd;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A region that is a range of a BAR.
    Bar,
    /// A CMA region.
    Cma,
    /// A region of host pages.
    Host,
    /// A BAR, mapped through its sysfs resource file.
    Sysfs,
    /// A BAR that the stand-in vendor driver has claimed and maps.
    VendorBar,
    /// The same in a mixed map.
    VendorMixedBar,
    /// That driver's contiguous `dma_mmap_coherent` buffer, which is mapped as raw frames.
    VendorBuffer,
    /// Its other one, which behind an IOMMU is mapped as pages under `VM_IO`.
    VendorPages,
    /// A buffer from the CMA dma-heap.
    CmaHeap,
    /// A BAR, mapped by vfio-pci.
    Vfio,
    /// A BAR, mapped by uio.
    Uio,
}

impl Kind {
    pub fn is_bar(self) -> bool {
        matches!(
            self,
            Self::Bar
                | Self::Sysfs
                | Self::VendorBar
                | Self::VendorMixedBar
                | Self::Vfio
                | Self::Uio
        )
    }

    pub fn is_region(self) -> bool {
        matches!(self, Self::Bar | Self::Cma | Self::Host)
    }

    pub fn is_available(self) -> bool {
        match self {
            Self::Cma => has(Means::Cma),
            Self::CmaHeap => has(Means::CmaHeap),
            _ => true,
        }
    }

    /// Those of `kinds` that this kernel has.
    pub fn available<const N: usize>(kinds: [Self; N]) -> impl Iterator<Item = Self> {
        kinds.into_iter().filter(|kind| kind.is_available())
    }

    pub fn driver(self) -> Option<&'static str> {
        match self {
            Self::VendorBar | Self::VendorMixedBar | Self::VendorBuffer | Self::VendorPages => {
                Some("vendor_driver")
            }
            Self::Vfio => Some("vfio-pci"),
            Self::Uio => Some("uio_card"),
            _ => None,
        }
    }

    /// Whether only the IOMMU can take it away from this guest's NIC.
    fn needs_iommu(self) -> bool {
        on_dmabuf_route() && self.driver().is_some() && self != Self::Uio
    }

    /// Whether it needs that, and this kernel cannot do it.
    pub fn has_no_route(self) -> bool {
        self.needs_iommu() && !has(Means::IovaRun)
    }

    /// The device and offset that a test gets if it has no wishes. Where the offset can be other
    /// than zero it is, so that dropping it shows.
    fn default_place(self) -> (Device, u64) {
        let device = self.driver().map_or(device::BAR, |_| device::SPARE);
        (device, if self == Self::Uio { 0 } else { 2 * MIB as u64 })
    }
}

/// Makes `fn test(kind: Kind) -> Result<()>` a guest test for each of the kinds, named
/// `test::kind`. Options for `guest_test` may follow a semicolon. The CMA kinds need CMA.
macro_rules! for_kinds {
    ($test:ident: $($kind:ident),+ $(; $($options:tt)*)?) => {
        $crate::support::for_kinds!(@all $test ($($($options)*)?) $($kind)+);
    };
    (@all $test:ident $options:tt $($kind:ident)+) => {
        mod $test {
            $($crate::support::for_kinds!(@one $test $kind $kind $options);)+
        }
    };
    (@one $test:ident Cma $kind:ident ($($options:tt)*)) => {
        $crate::support::for_kinds!(@test $test $kind (needs = [Cma], $($options)*));
    };
    (@one $test:ident CmaHeap $kind:ident ($($options:tt)*)) => {
        $crate::support::for_kinds!(@test $test $kind (needs = [CmaHeap], $($options)*));
    };
    (@one $test:ident $other:ident $kind:ident $options:tt) => {
        $crate::support::for_kinds!(@test $test $kind $options);
    };
    (@test $test:ident $kind:ident $options:tt) => {
        paste::paste! {
            #[peermem_harness::guest_test $options]
            fn [<$kind:snake>]() -> anyhow::Result<()> {
                super::$test($crate::support::Kind::$kind)
            }
        }
    };
}
pub(crate) use for_kinds;

/// Mapped memory with all that it needs: its driver is bound, and `adopt_ram` is on if it is
/// another driver's RAM. On the dma-buf route, the NIC gets the IOMMU that a driver's mapping needs.
pub struct Memory {
    // In the order of teardown.
    pub map: Mmap,
    /// What was mapped, and from where.
    pub file: File,
    pub file_offset: u64,
    pub(super) region: Option<Region>,
    _binding: Option<Binding>,
    _adopt_ram: Option<Parameter>,
    _iommu: Option<(Parameter, Option<RxeAs>)>,
    /// Where the host keeps the bytes.
    pub(super) backing: Option<(Device, u64)>,
}

impl Memory {
    pub fn new(kind: Kind, length: usize) -> Result<Self> {
        let (device, offset) = kind.default_place();
        Self::on(kind, device, offset, length)
    }

    /// Memory at `offset` in the BAR of `device`.
    pub fn on(kind: Kind, device: Device, offset: u64, length: usize) -> Result<Self> {
        let binding = kind.driver().map(|driver| Binding::new(device, driver));
        let binding = binding.transpose()?;
        let mut region = None;
        let (file, file_offset) = match kind {
            Kind::Bar | Kind::Cma | Kind::Host => {
                let made = create(kind, device, offset, length, Options::default())?;
                (region.insert(made).as_fd().try_clone_to_owned()?.into(), 0)
            }
            Kind::Sysfs => foreign::sysfs(device, offset)?,
            Kind::VendorBar => Vendor::Bar.open(offset)?,
            Kind::VendorMixedBar => Vendor::MixedBar.open(offset)?,
            Kind::VendorBuffer => Vendor::Buffer.open(0)?,
            Kind::VendorPages => Vendor::Pages.open(0)?,
            Kind::CmaHeap => foreign::cma_heap(length)?,
            Kind::Vfio => foreign::vfio(device, offset)?,
            Kind::Uio => foreign::uio(device)?,
        };
        let foreign_ram = region.is_none() && !kind.is_bar();
        let adopt_ram = foreign_ram.then(|| Parameter::set("adopt_ram", "Y"));
        let iommu = || {
            let disguise = (!on_connectx()).then(|| RxeAs::new(device::SWITCH_BAR));
            anyhow::Ok((Parameter::set("iommu_revoke", "Y")?, disguise.transpose()?))
        };
        let backed = kind.is_bar() && matches!(device.model, Model::Ivshmem(_));
        Ok(Self {
            map: Mmap::shared(&file, file_offset, length)?,
            file,
            file_offset,
            region,
            _binding: binding,
            _adopt_ram: adopt_ram.transpose()?,
            _iommu: kind.needs_iommu().then(iommu).transpose()?,
            backing: backed.then_some((device, offset)),
        })
    }

    /// A region over the memory that [`Self::new`] would use, not mapped.
    pub fn create(kind: Kind, length: usize, options: Options) -> Result<Region> {
        let (device, offset) = kind.default_place();
        create(kind, device, offset, length, options)
    }

    pub fn region(&self) -> &Region {
        self.region.as_ref().expect("this kind is not a region")
    }

    /// Adopts the whole mapping by ioctl.
    pub fn adopt(&self) -> peermem::Result<Adopted> {
        self.map.adopt(0, self.map.length())
    }

    /// Reads without the NIC: an ivshmem BAR from the host's file, all else through the mapping.
    pub fn read(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        match self.backing {
            Some((device, start)) => host::read(device, start + offset as u64, length),
            None => Ok(self.map.read(offset, length)),
        }
    }

    /// Writes the way [`Self::read`] reads.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        match self.backing {
            Some((device, start)) => host::write(device, start + offset as u64, bytes)?,
            None => self.map.write(offset, bytes),
        }
        Ok(())
    }

    pub fn contents(&self) -> Result<Vec<u8>> {
        self.read(0, self.map.length())
    }

    /// Writes a pattern over all of it, and returns that.
    pub fn fill(&self, seed: u64) -> Result<Vec<u8>> {
        let bytes = pattern(seed, self.map.length());
        self.write(0, &bytes).map(|()| bytes)
    }
}

fn create(
    kind: Kind,
    device: Device,
    offset: u64,
    length: usize,
    options: Options,
) -> Result<Region> {
    let (control, length) = (Control::open()?, length as u64);
    Ok(match kind {
        Kind::Bar => {
            control.create_bar(pci::bar(device), &[BarRange::new(offset, length)], options)
        }
        Kind::Cma => control.create_cma(length, options),
        Kind::Host => control.create_host(length, options),
        _ => panic!("{kind:?} is not a region"),
    }?)
}
