// SPDX-License-Identifier: GPL-2.0

//! A BAR's own addresses on the bus, which a switch routes without the host bridge or an IOMMU.

use crate::{
    address::{DmaAddr, PhysAddr},
    extent::Extent,
    refusal::{self, Outcome},
    sys::{dma, memory::frames::Frames, pci},
};

/// Nothing is mapped, so nothing but the NIC's driver can end the access.
pub(crate) struct BusAddresses {
    pub(in crate::sys) frames: Frames,
    offsets: Extent,
    /// The whole BAR, as the CPU and as a device see it.
    physical: Extent<PhysAddr>,
    on_bus: Extent<DmaAddr>,
}

impl BusAddresses {
    /// `frames` must lie in BAR `index` of `provider`.
    pub(crate) fn new(
        nic: &dma::Device,
        (provider, index): (&pci::Device, u8),
        frames: &Frames,
        offsets: Extent,
    ) -> Outcome<Self> {
        let moved = refusal::BAR_MOVED.of(index);
        let pci::Resource::Memory { span, .. } = provider.resource(index) else {
            return Err(moved);
        };
        let start = provider.bus_address(index).ok_or(moved)?;
        let this = Self {
            frames: frames.clone(),
            offsets,
            physical: span,
            on_bus: span.moved_to(start).ok_or(moved)?,
        };
        for run in this.runs() {
            nic.check_reaches(run.ok_or(moved)?)?;
        }
        Ok(this)
    }

    /// `new` has checked that none is `None`.
    pub(in crate::sys) fn runs(&self) -> impl Iterator<Item = Option<Extent<DmaAddr>>> + '_ {
        let extents = self.frames.extents().slice(self.offsets);
        extents.map(|extent| self.on_bus.part(self.physical.offsets_of(extent)?))
    }
}
