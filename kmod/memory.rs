// SPDX-License-Identifier: GPL-2.0

//! What kind of memory a region is. Its addresses are in its [`Frames`](crate::sys::memory::frames::Frames).

use crate::{
    address::PhysAddr,
    extent::Extent,
    refusal::{self, Outcome},
    sys::{dma, memory::cache::Cache, pci, work::Work},
};
use kernel::prelude::KVec;

/// Looks at the BAR of every region, and revokes what has moved or is off. Whoever notices that may
/// hold a lock that a revocation needs.
pub(crate) static RECHECK: Work = Work::new();

/// A memory BAR, where it was when we looked.
#[derive(Clone)]
pub(crate) struct Bar {
    pub(crate) device: pci::Device,
    pub(crate) index: u8,
    pub(crate) span: Extent<PhysAddr>,
    pub(crate) prefetchable: bool,
    pub(crate) owned: bool,
    /// A registration may look for the path to a device that is just being removed.
    _physical_function: pci::Device,
}

impl Bar {
    pub(crate) fn of(device: &pci::Device, index: u8) -> Outcome<Self> {
        match device.resource(index) {
            pci::Resource::Absent => Err(refusal::NO_BAR.of(index)),
            pci::Resource::Ports => Err(refusal::IO_BAR.of(index)),
            pci::Resource::Memory { span, prefetchable } => Ok(Self {
                device: device.clone(),
                index,
                span,
                prefetchable,
                owned: device.is_owned(),
                _physical_function: device.physical_function().ok_or(refusal::NO_DEVICE)?,
            }),
        }
    }

    /// Nothing announces a resize or that decoding was turned off, so each new use looks again.
    pub(crate) fn check_still_there(&self) -> Outcome {
        self.look().inspect_err(|_| RECHECK.queue())
    }

    fn look(&self) -> Outcome {
        let now = self.device.resource(self.index);
        if !matches!(now, pci::Resource::Memory { span, .. } if span == self.span) {
            return Err(refusal::BAR_MOVED.of(self.index));
        }
        if !self.device.decodes_memory() {
            return Err(refusal::DEVICE_OFF);
        }
        Ok(())
    }
}

pub(crate) enum Kind {
    Ram,
    Bar(Bar),
    /// Set aside by firmware, the device tree or `memmap=`: no pages, and no device.
    Reserved,
}

pub(crate) struct Memory {
    pub(crate) kind: Kind,
    pub(crate) cache: Cache,
    /// Whether its users hand it over between the CPU's caches and devices.
    pub(crate) is_synced: bool,
    /// For a driver's buffer, the devices with whose loss that driver may free it.
    pub(crate) makers: KVec<dma::Device>,
}

impl Memory {
    pub(crate) fn new(kind: Kind, cache: Cache) -> Self {
        Self {
            kind,
            cache,
            is_synced: false,
            makers: KVec::new(),
        }
    }

    pub(crate) fn is_ram(&self) -> bool {
        matches!(self.kind, Kind::Ram)
    }

    pub(crate) fn bar(&self) -> Option<&Bar> {
        match &self.kind {
            Kind::Bar(bar) => Some(bar),
            Kind::Ram | Kind::Reserved => None,
        }
    }

    /// The PCI functions that it ends with.
    pub(crate) fn devices(&self) -> impl Iterator<Item = pci::Device> + '_ {
        let in_bar = self.bar().map(|bar| bar.device.clone());
        in_bar
            .into_iter()
            .chain(self.makers.iter().filter_map(pci::Device::of))
    }

    pub(crate) fn check_still_there(&self) -> Outcome {
        self.bar().map_or(Ok(()), Bar::check_still_there)
    }
}
