// SPDX-License-Identifier: GPL-2.0

//! The DMA API, for physical ranges that need no `struct page`.

use super::{compat, frames::Frames, shim, task};
use crate::{
    address::{DmaAddr, PhysAddr},
    allocation::charged,
    extent::{Extent, Position},
    refusal::{self, Outcome},
};
use core::ptr::NonNull;
use kernel::{
    bindings::{self, dma_data_direction},
    prelude::*, //
};

/// A device that does DMA.
///
/// # Invariants
///
/// It holds a reference on the device.
pub(crate) struct Device(NonNull<bindings::device>);

// SAFETY: The driver core and the DMA API do their own locking.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `raw` is null or a valid device.
    pub(super) unsafe fn get(raw: *mut bindings::device) -> Option<Self> {
        // SAFETY: By the caller's promise.
        NonNull::new(unsafe { bindings::get_device(raw) }).map(Self)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::device {
        self.0.as_ptr()
    }

    /// Whether an IOMMU translates its addresses; not so in passthrough mode.
    pub(crate) fn is_translated(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { shim::shim_behind_iommu(self.as_raw()) }
    }

    /// The highest address that it can put on the bus.
    pub(crate) fn address_limit(&self) -> u64 {
        let raw = self.as_raw();
        // SAFETY: By the invariant; the mask, if there is one, lives as long as the device.
        let (mask, bus) = unsafe { ((*raw).dma_mask.as_ref().copied(), (*raw).bus_dma_limit) };
        match bus {
            0 => mask.unwrap_or(0),
            _ => mask.unwrap_or(0).min(bus),
        }
    }

    /// For addresses that no IOMMU translates.
    pub(super) fn check_reaches(&self, extent: Extent<impl Position>) -> Outcome {
        let (last, limit) = (extent.end().get().saturating_sub(1), self.address_limit());
        if last > limit {
            let bits = |address: u64| u64::BITS.saturating_sub(address.leading_zeros());
            return Err(refusal::DMA_MASK.of(bits(last)).against(bits(limit)));
        }
        Ok(())
    }
}

impl Clone for Device {
    fn clone(&self) -> Self {
        // SAFETY: By the invariant.
        unsafe { bindings::get_device(self.as_raw()) };
        Self(self.0)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::put_device(self.as_raw()) };
    }
}

pub(super) fn direction(writable: bool) -> c_int {
    let direction = if writable {
        dma_data_direction::DMA_BIDIRECTIONAL
    } else {
        dma_data_direction::DMA_TO_DEVICE
    };
    direction.0 as c_int
}

/// Memory that is mapped extent by extent. Nothing is ever bounced, and once it is dropped an IOMMU
/// blocks its addresses.
///
/// # Invariants
///
/// Each of `addresses` came from mapping a part of `frames` for `device` in `direction`.
pub(crate) struct DirectMapping {
    device: Device,
    addresses: KVVec<Extent<DmaAddr>>,
    direction: c_int,
    pub(super) frames: Frames,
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
            // The DMA API would warn about this.
            if !translated {
                device.check_reaches(extent)?;
            }
            task::pause_point()?;
            this.addresses.reserve(1, charged())?;
            this.append(extent)
                .ok_or(refusal::DMA_MAP.of(extent.length()))?;
        }
        Ok(this)
    }

    /// `extent` is a part of the frames, and `addresses` has room for it.
    fn append(&mut self, extent: Extent<PhysAddr>) -> Option<()> {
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
        // SAFETY: It was just mapped.
        (!ram || !unsafe { compat::is_incoherent(raw, address) }).then_some(())
    }

    pub(super) fn addresses(&self) -> &[Extent<DmaAddr>] {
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
