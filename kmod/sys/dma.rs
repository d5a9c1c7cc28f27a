// SPDX-License-Identifier: GPL-2.0

//! The DMA API, for physical ranges that need no `struct page`.

use super::{arch::HUGE_PAGE_SIZE, compat, frames::Frames, shim, task};
use crate::{
    address::{DmaAddr, PhysAddr},
    allocation::charged,
    extent::{Extent, Position},
    refusal::{self, Outcome},
};
use core::ptr::NonNull;
use kernel::{
    bindings::{self, dma_data_direction},
    error::to_result,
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

fn direction(writable: bool) -> c_int {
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
            let last = extent.end().get().saturating_sub(1);
            if !translated && last > limit {
                let bits = |address: u64| u64::BITS.saturating_sub(address.leading_zeros());
                return Err(refusal::DMA_MASK.of(bits(last)).against(bits(limit)));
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

/// One run of I/O virtual addresses for memory that may be scattered.
///
/// Dropping it flushes the IOTLB even in lazy mode, which `dma_unmap_phys` and `dma_iova_destroy`
/// would put off.
///
/// # Invariants
///
/// `state` is allocated for `device`. After its first `skipped` bytes, `linked` bytes are linked to
/// `frames` in `direction`.
pub(crate) struct IovaMapping {
    device: Device,
    state: shim::shim_iova,
    skipped: u64,
    linked: u64,
    direction: c_int,
    pub(super) frames: Frames,
}

impl IovaMapping {
    pub(crate) fn new(
        device: &Device,
        frames: &Frames,
        offsets: Extent,
        writable: bool,
    ) -> Outcome<Self> {
        let (raw, length) = (device.as_raw(), offsets.length());
        // Agreeing with the physical address lets the IOMMU and the NIC use huge pages.
        let skipped = match frames.extents().address_of(offsets.start()) {
            Some(physical) if length >= HUGE_PAGE_SIZE => physical.get() % HUGE_PAGE_SIZE,
            _ => 0,
        };
        let total = skipped.saturating_add(length);
        let mut state = shim::shim_iova {
            address: 0,
            opaque: 0,
        };
        // SAFETY: The device is held.
        if total >= 1 << 62 || !unsafe { shim::shim_iova_try_alloc(raw, &mut state, total) } {
            return Err(refusal::NO_IOVA.of(length).against(device.address_limit()));
        }
        let mut this = Self {
            device: device.clone(),
            state,
            skipped,
            linked: 0,
            direction: direction(writable),
            frames: frames.clone(),
        };

        let failed = |error| refusal::DMA_MAP.of(length).unless_transient(error);
        for extent in frames.extents().slice(offsets) {
            task::pause_point()?;
            // SAFETY: By the invariant. The extents are no longer than `offsets`, so this part of
            // the run is reserved and not yet linked.
            let linked = unsafe {
                shim::shim_iova_link(
                    raw,
                    &mut this.state,
                    extent.start().get(),
                    skipped.saturating_add(this.linked),
                    extent.length(),
                    this.direction,
                    frames.is_ram(),
                )
            };
            to_result(linked).map_err(failed)?;
            this.linked = this.linked.saturating_add(extent.length());
        }
        // SAFETY: By the invariant.
        to_result(unsafe { shim::shim_iova_sync(raw, &mut this.state, skipped, this.linked) })
            .map_err(failed)?;
        Ok(this)
    }

    pub(super) fn addresses(&self) -> Option<Extent<DmaAddr>> {
        Extent::new(
            DmaAddr::new(self.state.address.saturating_add(self.skipped)),
            self.linked,
        )
    }
}

impl Drop for IovaMapping {
    fn drop(&mut self) {
        let (raw, state) = (self.device.as_raw(), &raw mut self.state);
        let (direction, ram) = (self.direction, self.frames.is_ram());
        // SAFETY: By the invariant.
        unsafe {
            if self.linked != 0 {
                shim::shim_iova_unlink(raw, state, self.skipped, self.linked, direction, ram);
            }
            shim::shim_iova_free(raw, state);
        }
    }
}
