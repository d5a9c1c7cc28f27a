// SPDX-License-Identifier: GPL-2.0

//! The DMA API, for physical ranges that need no `struct page`.

use super::{
    arch::HUGE_PAGE_SIZE,
    frames::{Frames, Span},
    shim, task,
};
use crate::{
    address::DmaAddr,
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

    /// The base class of the PCI function that it is, or else of the nearest one above it.
    pub(crate) fn pci_class(&self) -> Option<u8> {
        let mut raw = self.as_raw();
        // SAFETY: By the invariant; a device holds its parent, and a class does not change.
        unsafe {
            while !raw.is_null() && !shim::shim_is_pci(raw) {
                raw = (*raw).parent;
            }
            (!raw.is_null()).then(|| ((*shim::shim_to_pci_dev(raw)).class >> 16) as u8)
        }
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

/// What a mapping is of, and for.
#[derive(Clone, Copy)]
struct Access {
    direction: c_int,
    attributes: c_ulong,
}

impl Access {
    fn new(frames: &Frames, writable: bool) -> Self {
        let direction = if writable {
            dma_data_direction::DMA_BIDIRECTIONAL
        } else {
            dma_data_direction::DMA_TO_DEVICE
        };
        // Either attribute makes the DMA API fail where it would otherwise bounce.
        let attributes = if frames.is_ram() {
            bindings::DMA_ATTR_REQUIRE_COHERENT
        } else {
            bindings::DMA_ATTR_MMIO
        };
        Self {
            direction: direction.0 as c_int,
            attributes: attributes as c_ulong,
        }
    }
}

/// One span, mapped for a device by itself.
///
/// # Invariants
///
/// `addresses` came from a successful `dma_map_phys` for `device` with `access`.
pub(crate) struct DirectMapping {
    device: Device,
    addresses: Extent<DmaAddr>,
    access: Access,
    _frames: Frames,
}

impl DirectMapping {
    /// The DMA API warns about a range above [`Device::address_limit`], so check that first.
    pub(crate) fn new(device: &Device, span: Span<'_>, writable: bool) -> Option<Self> {
        let (raw, extent) = (device.as_raw(), span.extent());
        let access = Access::new(span.frames(), writable);
        let (start, length) = (extent.start().get(), extent.length());
        // SAFETY: The device is held, and so are the frames for as long as they are mapped.
        let address =
            unsafe { shim::shim_dma_map(raw, start, length, access.direction, access.attributes) };
        // SAFETY: The device is held.
        if unsafe { shim::shim_dma_mapping_error(raw, address) } {
            return None;
        }
        Some(Self {
            addresses: extent.moved_to(DmaAddr::new(address))?,
            device: device.clone(),
            access,
            _frames: span.frames().clone(),
        })
    }

    pub(super) fn addresses(&self) -> Extent<DmaAddr> {
        self.addresses
    }
}

impl Drop for DirectMapping {
    fn drop(&mut self) {
        let Access {
            direction,
            attributes,
        } = self.access;
        let (start, length) = (self.addresses.start().get(), self.addresses.length());
        // SAFETY: By the invariant.
        unsafe { shim::shim_dma_unmap(self.device.as_raw(), start, length, direction, attributes) };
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
/// the frames with `access`.
pub(crate) struct IovaMapping {
    device: Device,
    state: bindings::dma_iova_state,
    skipped: u64,
    linked: u64,
    access: Access,
    _frames: Frames,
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
        let mut state = pin_init::zeroed();
        // SAFETY: The device is held.
        if total >= 1 << 62 || !unsafe { shim::shim_iova_try_alloc(raw, &mut state, total) } {
            return Err(refusal::NO_IOVA.of(length).against(device.address_limit()));
        }
        let mut this = Self {
            device: device.clone(),
            state,
            skipped,
            linked: 0,
            access: Access::new(frames, writable),
            _frames: frames.clone(),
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
                    this.access.direction,
                    this.access.attributes,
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
            DmaAddr::new(self.state.addr.saturating_add(self.skipped)),
            self.linked,
        )
    }
}

impl Drop for IovaMapping {
    fn drop(&mut self) {
        let (raw, state) = (self.device.as_raw(), &raw mut self.state);
        let Access {
            direction,
            attributes,
        } = self.access;
        // SAFETY: By the invariant.
        unsafe {
            if self.linked != 0 {
                shim::shim_iova_unlink(
                    raw,
                    state,
                    self.skipped,
                    self.linked,
                    direction,
                    attributes,
                );
            }
            shim::shim_iova_free(raw, state);
        }
    }
}
