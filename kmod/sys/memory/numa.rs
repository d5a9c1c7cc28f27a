// SPDX-License-Identifier: GPL-2.0

//! NUMA nodes, and how much memory they have.

use super::{frames::Frames, reserved};
use crate::{extent::Position, range::PAGE_SIZE, sys::shim};

/// A NUMA node that has memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NumaNode(u32);

impl NumaNode {
    pub(crate) fn new(number: u32) -> Option<Self> {
        // SAFETY: No requirements.
        unsafe { shim::shim_node_has_memory(number) }.then_some(Self(number))
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        // SAFETY: No requirements.
        (0..unsafe { shim::shim_node_count() }).filter_map(Self::new)
    }

    /// The node that has all of `frames`, if they are RAM of one node.
    pub(crate) fn of(frames: &Frames) -> Option<Self> {
        let extents = frames.extents().iter().filter(|_| frames.is_ram());
        let ends = extents.flat_map(|it| [it.start().get(), it.end().get().saturating_sub(1)]);
        // SAFETY: Each address is RAM, and so has a page.
        let mut nodes = ends.map(|address| unsafe { shim::shim_phys_to_node(address) });
        let first = nodes.next()?;
        nodes.all(|node| node == first).then_some(Self(first))
    }

    pub(crate) fn number(self) -> u32 {
        self.0
    }

    /// Whether the caller's cpuset has it.
    pub(crate) fn is_allowed(self) -> bool {
        // SAFETY: The node exists.
        unsafe { shim::shim_node_is_allowed(self.0) }
    }

    fn all_cma_bytes(self) -> u64 {
        // SAFETY: A node that has had memory keeps its zones.
        unsafe { shim::shim_cma_pages_on(self.0) }.saturating_mul(PAGE_SIZE)
    }

    /// The RAM that the page allocator can give us, which leaves CMA out.
    pub(crate) fn ordinary_bytes(self) -> u64 {
        // SAFETY: As above.
        let managed = unsafe { shim::shim_managed_pages_on(self.0) }.saturating_mul(PAGE_SIZE);
        managed.saturating_sub(self.all_cma_bytes())
    }

    /// Its CMA without the device tree's pools for single devices. No kernel tells a module the size
    /// of any other area.
    pub(crate) fn common_cma_bytes(self) -> u64 {
        let mut bytes = self.all_cma_bytes();
        reserved::find(|it| {
            let pool = it.span.filter(|_| it.area.is_some() && !it.is_default);
            // SAFETY: A CMA area is RAM, and so has pages.
            let node_at = |address: u64| unsafe { shim::shim_phys_to_node(address) };
            if let Some(pool) = pool.filter(|pool| node_at(pool.start().get()) == self.0) {
                bytes = bytes.saturating_sub(pool.length());
            }
            false
        });
        bytes
    }
}
