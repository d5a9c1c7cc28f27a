// SPDX-License-Identifier: GPL-2.0

//! A device of any bus, as the DMA API sees it.

use crate::{
    address::{DmaAddr, PhysAddr},
    extent::{Extent, Position},
    refusal::{self, Outcome},
    sys::shim,
    uapi,
};
use core::ptr::NonNull;
use kernel::{
    bindings::{self, dma_data_direction},
    prelude::*,
    str::CStrExt,
    sync::atomic::{Atomic, Full},
    types::NotThreadSafe,
};

/// NUL-terminated.
pub(crate) type DeviceName = [u8; uapi::PEERMEM_DEVICE_NAME_SIZE as usize];
pub(crate) const NO_DEVICE_NAME: DeviceName = [0; size_of::<DeviceName>()];

/// A device that does DMA.
///
/// # Invariants
///
/// It holds a reference on the device.
#[derive(PartialEq, Eq)]
pub(crate) struct Device(NonNull<bindings::device>);

// SAFETY: The driver core and the DMA API do their own locking.
unsafe impl Send for Device {}
// SAFETY: As above.
unsafe impl Sync for Device {}

impl Device {
    /// # Safety
    ///
    /// `raw` is null or a valid device.
    pub(in crate::sys) unsafe fn get(raw: *mut bindings::device) -> Option<Self> {
        // SAFETY: By the caller's promise.
        NonNull::new(unsafe { bindings::get_device(raw) }).map(Self)
    }

    /// # Safety
    ///
    /// The caller gives up a reference on `raw`.
    pub(in crate::sys) unsafe fn from_reference(raw: NonNull<bindings::device>) -> Self {
        Self(raw)
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut bindings::device {
        self.0.as_ptr()
    }

    /// Holds off binding, unbinding and resets.
    pub(in crate::sys) fn lock(&self) -> Result<Locked> {
        // SAFETY: By the invariant.
        kernel::error::to_result(unsafe { shim::shim_device_lock_killable(self.as_raw()) })?;
        Ok(Locked(self.clone(), NotThreadSafe))
    }

    pub(crate) fn try_lock(&self) -> Option<Locked> {
        // SAFETY: By the invariant.
        let is_locked = unsafe { shim::shim_device_trylock(self.as_raw()) };
        is_locked.then(|| Locked(self.clone(), NotThreadSafe))
    }

    /// Whether an IOMMU translates its addresses; not so in passthrough mode.
    pub(crate) fn is_translated(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { shim::shim_behind_iommu(self.as_raw()) }
    }

    /// Whether it sees what is in the CPU's caches.
    pub(crate) fn is_coherent(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { shim::shim_dma_is_coherent(self.as_raw()) }
    }

    pub(crate) fn name(&self) -> DeviceName {
        let mut name = NO_DEVICE_NAME;
        // SAFETY: By the invariant. A name is null or a C string.
        let text = unsafe {
            let text = shim::shim_dev_name(self.as_raw());
            (!text.is_null()).then(|| CStr::from_char_ptr(text).to_bytes())
        };
        let [room @ .., _] = &mut name;
        room.iter_mut()
            .zip(text.unwrap_or_default())
            .for_each(|(to, from)| *to = *from);
        name
    }

    /// Where its bus shows `extent` to it, if no IOMMU translates. Many boards add an offset.
    pub(in crate::sys) fn sees(&self, extent: Extent<PhysAddr>) -> Option<Extent<DmaAddr>> {
        // SAFETY: By the invariant. An address that the bus lacks gives all ones.
        let on_bus = |address: u64| unsafe { shim::shim_phys_to_dma(self.as_raw(), address) };
        let seen = extent.moved_to(DmaAddr::new(on_bus(extent.start().get())))?;
        let last = |end: u64| end.saturating_sub(1);
        (on_bus(last(extent.end().get())) == last(seen.end().get())).then_some(seen)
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
    pub(in crate::sys) fn check_reaches(&self, extent: Extent<DmaAddr>) -> Outcome {
        check_within(extent, self.address_limit())
    }

    pub(in crate::sys) fn cannot_map(&self, length: u64) -> refusal::Refusal {
        // SAFETY: By the invariant.
        match unsafe { shim::shim_dma_always_bounces(self.as_raw()) } && !self.is_translated() {
            true => refusal::DMA_MAP
                .of(length)
                .against(uapi::PEERMEM_UNMAPPABLE_BOUNCED),
            false => refusal::DMA_MAP.of(length),
        }
    }
}

/// Holds `device_lock`.
pub(crate) struct Locked(Device, NotThreadSafe);

impl Locked {
    /// Runs `map` under another DMA mask, which the device must be able to drive. Its driver may
    /// map under that mask meanwhile. `dma_set_mask` would also make the DMA API forget that the
    /// driver has bounce buffers to sync.
    pub(crate) fn with_mask<T>(&self, mask: u64, map: impl FnOnce() -> T) -> T {
        // SAFETY: The device is held. Its mask, if it has one, lives as long and is one word.
        let place = unsafe { NonNull::new((*self.0.as_raw()).dma_mask) };
        // SAFETY: As above.
        let place = place.map(|place| unsafe { Atomic::<u64>::from_ptr(place.as_ptr()) });
        let before = place.map(|place| (place, place.xchg(mask, Full)));
        let mapped = map();
        // It fails if the driver has set a mask meanwhile, which then stands.
        let _ = before.map(|(place, before)| place.cmpxchg(mask, before, Full));
        mapped
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: This thread took the lock.
        unsafe { shim::shim_device_unlock(self.0.as_raw()) };
    }
}

/// Whether a device whose highest address is `limit` can reach all of `extent`.
pub(crate) fn check_within(extent: Extent<DmaAddr>, limit: u64) -> Outcome {
    let last = extent.end().get().saturating_sub(1);
    if last > limit {
        let bits = |address: u64| u64::BITS.saturating_sub(address.leading_zeros());
        return Err(refusal::DMA_MASK.of(bits(last)).against(bits(limit)));
    }
    Ok(())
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

pub(in crate::sys) fn direction(writable: bool) -> c_int {
    let direction = if writable {
        dma_data_direction::DMA_BIDIRECTIONAL
    } else {
        dma_data_direction::DMA_TO_DEVICE
    };
    direction.0 as c_int
}
