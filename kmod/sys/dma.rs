// SPDX-License-Identifier: GPL-2.0

//! The DMA API, for physical ranges that need no `struct page`.

use super::shim;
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
pub(crate) struct Access {
    pub(crate) ram: bool,
    pub(crate) writable: bool,
}

impl Access {
    fn direction(self) -> dma_data_direction {
        if self.writable {
            dma_data_direction::DMA_BIDIRECTIONAL
        } else {
            dma_data_direction::DMA_TO_DEVICE
        }
    }

    /// Either attribute makes the DMA API fail where it would otherwise bounce.
    fn attributes(self) -> c_ulong {
        if self.ram {
            bindings::DMA_ATTR_REQUIRE_COHERENT as c_ulong
        } else {
            bindings::DMA_ATTR_MMIO as c_ulong
        }
    }
}

/// One range, mapped for a device that no IOMMU translates for.
///
/// # Invariants
///
/// The fields are the arguments and the result of a successful `dma_map_phys`.
pub(crate) struct DirectMapping {
    device: Device,
    address: u64,
    length: usize,
    access: Access,
}

impl DirectMapping {
    /// The DMA API warns about a range above [`Device::address_limit`], so check that first.
    pub(crate) fn new(device: &Device, start: u64, length: u64, access: Access) -> Option<Self> {
        let (raw, length) = (device.as_raw(), length as usize);
        // SAFETY: The device is held.
        let address = unsafe {
            bindings::dma_map_phys(raw, start, length, access.direction(), access.attributes())
        };
        // SAFETY: As above.
        let failed = unsafe { shim::shim_dma_mapping_error(raw, address) };
        (!failed).then(|| Self {
            device: device.clone(),
            address,
            length,
            access,
        })
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DirectMapping {
    fn drop(&mut self) {
        let (direction, attributes) = (self.access.direction(), self.access.attributes());
        let raw = self.device.as_raw();
        // SAFETY: By the invariant.
        unsafe { bindings::dma_unmap_phys(raw, self.address, self.length, direction, attributes) };
    }
}

/// A run of I/O virtual addresses that is filled from front to back.
///
/// Dropping it flushes the IOTLB even in lazy mode, which `dma_unmap_phys` and `dma_iova_destroy`
/// would put off.
///
/// # Invariants
///
/// `state` is allocated for `device`, with `room` bytes after the first `skipped`. Of those, the
/// first `linked` are linked with `access`.
pub(crate) struct IovaMapping {
    device: Device,
    state: bindings::dma_iova_state,
    skipped: u64,
    room: u64,
    linked: u64,
    access: Access,
}

impl IovaMapping {
    /// Reserves `room` bytes that start `skipped` bytes above an aligned address.
    pub(crate) fn new(device: &Device, skipped: u64, room: u64, access: Access) -> Option<Self> {
        let total = skipped
            .checked_add(room)
            .filter(|total| (1..1 << 62).contains(total))?;
        let mut state = pin_init::zeroed();
        // SAFETY: The device is held.
        let allocated = unsafe { shim::shim_iova_try_alloc(device.as_raw(), &mut state, total) };
        allocated.then(|| Self {
            device: device.clone(),
            state,
            skipped,
            room,
            linked: 0,
            access,
        })
    }

    pub(crate) fn append(&mut self, start: u64, length: u64) -> Result {
        let linked = self.linked.saturating_add(length);
        if linked > self.room {
            return Err(ERANGE);
        }
        // SAFETY: By the invariant, and the range is reserved and not yet linked.
        to_result(unsafe {
            shim::shim_iova_link(
                self.device.as_raw(),
                &mut self.state,
                start,
                self.skipped.saturating_add(self.linked),
                length,
                self.access.direction().0,
                self.access.attributes(),
            )
        })?;
        self.linked = linked;
        Ok(())
    }

    /// Makes what was appended visible to the device, and returns its address.
    pub(crate) fn commit(&mut self) -> Result<u64> {
        let raw = self.device.as_raw();
        // SAFETY: By the invariant.
        to_result(unsafe {
            shim::shim_iova_sync(raw, &mut self.state, self.skipped, self.linked)
        })?;
        Ok(self.state.addr.saturating_add(self.skipped))
    }
}

impl Drop for IovaMapping {
    fn drop(&mut self) {
        let (raw, state) = (self.device.as_raw(), &raw mut self.state);
        let (direction, attributes) = (self.access.direction().0, self.access.attributes());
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
