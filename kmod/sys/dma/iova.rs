// SPDX-License-Identifier: GPL-2.0

//! Mapping scattered memory behind an IOMMU, as one run of addresses that we manage ourselves.

use super::device::{direction, Device};
use crate::{
    address::DmaAddr,
    extent::{Extent, Position},
    refusal::{self, Outcome},
    sys::{arch::HUGE_PAGE_SIZE, memory::frames::Frames, shim, task},
};
use kernel::{error::to_result, prelude::*};

/// One run of I/O virtual addresses for memory that may be scattered.
///
/// Dropping it flushes the IOTLB even in lazy mode, which `dma_unmap_phys` and `dma_iova_destroy`
/// would put off.
///
/// # Invariants
///
/// `state` is allocated for `device`. After its first `skipped` bytes, `linked` bytes are linked to
/// `frames` in `direction`. Nothing is linked if there are no frames.
pub(crate) struct IovaMapping {
    device: Device,
    state: shim::shim_iova,
    skipped: u64,
    linked: u64,
    direction: c_int,
    frames: Option<Frames>,
}

impl IovaMapping {
    /// If the memory starts at a multiple of `alignment`, so does the run.
    pub(crate) fn new(
        device: &Device,
        frames: &Frames,
        offsets: Extent,
        writable: bool,
        alignment: u64,
    ) -> Outcome<Self> {
        let (raw, length) = (device.as_raw(), offsets.length());
        // Agreeing with the physical address lets the IOMMU and the NIC use huge pages.
        let skipped = match frames.extents().address_of(offsets.start()) {
            Some(physical) if length >= HUGE_PAGE_SIZE => physical.get() % HUGE_PAGE_SIZE,
            _ => 0,
        };
        // The allocator aligns a run to its size.
        let total = skipped.saturating_add(length).max(alignment);
        let mut state = shim::shim_iova {
            address: 0,
            opaque: 0,
        };
        // After a failure below 4 GiB the allocator refuses every such size there, whatever the mask.
        let is_hopeless = total > device.address_limit() || total >= 1 << 62;
        // SAFETY: The device is held.
        if is_hopeless || !unsafe { shim::shim_iova_try_alloc(raw, &mut state, total) } {
            return Err(refusal::NO_IOVA.of(length).against(device.address_limit()));
        }
        let mut this = Self {
            device: device.clone(),
            state,
            skipped,
            linked: 0,
            direction: direction(writable),
            frames: Some(frames.clone()),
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

    pub(in crate::sys) fn addresses(&self) -> Option<Extent<DmaAddr>> {
        Extent::new(
            DmaAddr::new(self.state.address.saturating_add(self.skipped)),
            self.linked,
        )
    }

    /// A driver must unmap before its device leaves the IOMMU. Not every importer of a pinned dma-buf
    /// does, and the calls that end a mapping would then follow a null pointer.
    fn has_its_domain(&self) -> bool {
        // SAFETY: The device is held. The pointer can change at any time and is only compared.
        !unsafe { (&raw const (*self.device.as_raw()).iommu_group).read_volatile() }.is_null()
    }

    pub(in crate::sys) fn is_writable(&self) -> bool {
        self.frames.as_ref().is_some_and(Frames::is_writable)
    }

    /// Makes the IOMMU block the addresses, and lets go of the memory. The addresses stay reserved
    /// until the drop, so a device that still has them cannot reach what is mapped next.
    pub(in crate::sys) fn unlink(&mut self) {
        let (raw, state) = (self.device.as_raw(), &raw mut self.state);
        let linked = core::mem::take(&mut self.linked);
        let is_linked = linked != 0 && self.has_its_domain();
        if let Some(frames) = self.frames.take().filter(|_| is_linked) {
            let ram = frames.is_ram();
            // SAFETY: By the invariant, as it was before this call.
            unsafe {
                shim::shim_iova_unlink(raw, state, self.skipped, linked, self.direction, ram)
            };
        }
    }
}

impl Drop for IovaMapping {
    fn drop(&mut self) {
        self.unlink();
        if self.has_its_domain() {
            // SAFETY: By the invariant, and nothing is linked any more.
            unsafe { shim::shim_iova_free(self.device.as_raw(), &mut self.state) };
        }
    }
}
