// SPDX-License-Identifier: GPL-2.0

//! Mapping memory for a device extent by extent.

use super::device::{direction, Device};
use crate::{
    address::{DmaAddr, PhysAddr},
    allocation::charged,
    extent::{Extent, Position},
    refusal::{self, Outcome},
    sys::{compat, memory::frames::Frames, shim, task},
    uapi,
};
use kernel::prelude::*;

/// Memory that is mapped extent by extent. Nothing is ever bounced, and once it is dropped an IOMMU
/// blocks its addresses. The CPU's caches are left alone.
///
/// # Invariants
///
/// Each of `addresses` came from mapping a part of `frames` for `device` in `direction`.
pub(crate) struct DirectMapping {
    device: Device,
    addresses: KVVec<Extent<DmaAddr>>,
    direction: c_int,
    pub(in crate::sys) frames: Frames,
}

impl DirectMapping {
    pub(crate) fn new(
        device: &Device,
        frames: &Frames,
        offsets: Extent,
        writable: bool,
    ) -> Outcome<Self> {
        let (translated, limit) = (device.is_translated(), device.address_limit());
        if translated && offsets.length() > limit {
            return Err(refusal::NO_IOVA.of(offsets.length()).against(limit));
        }
        let mut this = Self {
            device: device.clone(),
            addresses: KVVec::new(),
            direction: direction(writable),
            frames: frames.clone(),
        };
        for extent in frames.extents().slice(offsets) {
            let off_bus = refusal::DMA_MAP
                .of(extent.length())
                .against(uapi::PEERMEM_UNMAPPABLE_OFF_BUS);
            let expected = (!translated)
                .then(|| device.sees(extent).ok_or(off_bus))
                .transpose()?;
            // The DMA API would warn about this.
            expected.map_or(Ok(()), |seen| device.check_reaches(seen))?;
            task::pause_point()?;
            this.addresses.reserve(1, charged())?;
            let address = this
                .append(extent)
                .ok_or_else(|| device.cannot_map(extent.length()))?;
            if expected.is_some_and(|seen| !this.leads_there(address, extent, seen)) {
                return Err(match frames.is_ram() {
                    true => device.cannot_map(extent.length()),
                    false => off_bus,
                });
            }
        }
        Ok(this)
    }

    /// Whether `address`, which no IOMMU translates, leads to `extent` itself.
    fn leads_there(
        &self,
        address: DmaAddr,
        extent: Extent<PhysAddr>,
        seen: Extent<DmaAddr>,
    ) -> bool {
        match (self.frames.is_ram(), self.device.is_coherent()) {
            // SAFETY: The device is held, and has the address mapped.
            (true, true) => !unsafe { compat::is_bounced(self.device.as_raw(), address) },
            (true, false) => address == seen.start(),
            // Older kernels leave the bus's offset out of the address of device memory.
            (false, _) => address == seen.start() || seen.start().get() == extent.start().get(),
        }
    }

    /// `extent` is a part of the frames, and `addresses` has room for it.
    fn append(&mut self, extent: Extent<PhysAddr>) -> Option<DmaAddr> {
        let (raw, ram) = (self.device.as_raw(), self.frames.is_ram());
        let (start, length) = (extent.start().get(), extent.length());
        // SAFETY: The device is held, and so are the frames for as long as they are mapped.
        let address = unsafe { shim::shim_dma_map(raw, start, length, self.direction, ram) };
        // SAFETY: The device is held.
        if unsafe { shim::shim_dma_mapping_error(raw, address) } {
            return None;
        }
        let address = DmaAddr::new(address);
        self.addresses
            .push_within_capacity(extent.moved_to(address)?)
            .ok()?;
        Some(address)
    }

    pub(in crate::sys) fn addresses(&self) -> &[Extent<DmaAddr>] {
        &self.addresses
    }
}

impl Drop for DirectMapping {
    fn drop(&mut self) {
        let (raw, ram) = (self.device.as_raw(), self.frames.is_ram());
        for extent in &self.addresses {
            let (start, length) = (extent.start().get(), extent.length());
            // SAFETY: By the invariant.
            unsafe { shim::shim_dma_unmap(raw, start, length, self.direction, ram) };
            task::reschedule();
        }
        // SAFETY: The device is held.
        unsafe { compat::finish_unmapping(raw) };
    }
}
