// SPDX-License-Identifier: GPL-2.0

//! Cache maintenance for RAM that a device uses without seeing the CPU's caches.
//!
//! It goes by physical address, and so is the same for every such device. The DMA API offers it only
//! for a device's mapping, so we make short ones for a device of our own.

use super::requester::Requester;
use crate::{
    address::PhysAddr,
    extent::{Extent, Position},
    range::PAGE_SIZE,
    sys::{dma, memory::frames::Frames, shim, task},
};
use kernel::prelude::*;

/// The most that is done without a chance for others to run.
pub(crate) const STEP: u64 = 2 << 20;

/// Who gets the memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    /// Writes dirty lines back.
    Device,
    /// The same, and then discards the lines. Dirty ones may hold what a coherent device wrote, or
    /// the zeros that hide the pages' old contents.
    Cpu,
}

pub(crate) struct Caches(Requester);

impl Caches {
    pub(crate) fn new() -> Result<Self> {
        Requester::new().map(Self)
    }

    /// It allocates nothing.
    pub(crate) fn hand_over(&self, frames: &Frames, offsets: Extent, target: Target) -> Result {
        if !frames.is_ram() || (target == Target::Cpu && !frames.is_writable()) {
            return Err(EACCES);
        }
        let extents = frames.extents().slice(offsets);
        for bytes in extents.flat_map(|extent| extent.cut_at_multiples(STEP)) {
            // SAFETY: They are part of the frames, which were checked above.
            unsafe { self.maintain(bytes, target) }?;
            task::reschedule();
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `bytes` lie in frames of RAM that are held, and writable if `target` is the CPU.
    unsafe fn maintain(&self, bytes: Extent<PhysAddr>, target: Target) -> Result {
        // The DMA API would bounce a mapping that ends within a cache line.
        let pages = bytes.rounded_out(PAGE_SIZE).ok_or(EINVAL)?;
        let (device, direction) = (self.0.as_raw(), dma::direction(true));
        let (first, start, length) = (pages.start().get(), bytes.start().get(), bytes.length());
        // SAFETY: By the caller's promise. The sync lies within the mapping.
        unsafe {
            let address = shim::shim_dma_map(device, first, pages.length(), direction, true);
            if shim::shim_dma_mapping_error(device, address) {
                return Err(EIO);
            }
            let is_bounced = address != first;
            if !is_bounced {
                shim::shim_dma_sync_for_device(device, start, length);
                if target == Target::Cpu {
                    shim::shim_dma_sync_for_cpu(device, start, length);
                }
            }
            shim::shim_dma_unmap(device, address, pages.length(), direction, true);
            (!is_bounced).then_some(()).ok_or(EIO)
        }
    }
}
