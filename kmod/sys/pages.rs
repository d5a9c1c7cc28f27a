// SPDX-License-Identifier: GPL-2.0

//! Owners of RAM: blocks of host pages, and pinned user pages. Each turns into [`Frames`].

use super::{
    arch::HUGE_PAGE_ORDER,
    frames::{Frames, Nature},
    shim, task,
};
use crate::{
    address::{PhysAddr, UserAddr},
    allocation::charged,
    extent::{Extent, Position},
    range::{ExtentList, PAGE_SHIFT, PAGE_SIZE},
    refusal::Outcome,
};
use core::ptr::NonNull;
use kernel::{bindings, error::to_result, prelude::*};

pub(super) fn physical(page: *mut bindings::page) -> PhysAddr {
    // SAFETY: This is arithmetic on the pointer only.
    PhysAddr::new(unsafe { shim::shim_page_to_phys(page) })
}

/// A NUMA node that has memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Node(u32);

impl Node {
    pub(crate) fn new(number: u32) -> Option<Self> {
        // SAFETY: No requirements.
        unsafe { shim::shim_node_has_memory(number) }.then_some(Self(number))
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
}

/// What an attempt to add a block has come to.
pub(crate) enum Growth {
    Added,
    NoneFree,
    /// Not even the lowest zone has given a block that is low enough.
    TooHigh,
}

/// Zeroed pages that are charged to the caller's cgroup, gathered block by block.
///
/// # Invariants
///
/// `extents` lists only pages of `blocks`.
pub(crate) struct HostPages {
    extents: ExtentList<PhysAddr>,
    blocks: KVVec<PageBlock>,
    node: Option<Node>,
    below: PhysAddr,
    /// How many of the higher zones have given a block that was too high.
    zones_left_out: usize,
}

impl HostPages {
    /// All blocks will lie on `node`, if there is one, and end at or before `below`.
    pub(crate) fn new(blocks: usize, node: Option<Node>, below: PhysAddr) -> Outcome<Self> {
        Ok(Self {
            node,
            below,
            zones_left_out: 0,
            blocks: KVVec::with_capacity(blocks, charged())?,
            extents: ExtentList::with_capacity(blocks)?,
        })
    }

    pub(crate) fn length(&self) -> u64 {
        self.extents.length()
    }

    /// Adds `1 << order` contiguous pages.
    pub(crate) fn grow(&mut self, order: u32) -> Outcome<Growth> {
        // SAFETY: The statics are constant.
        let zones = unsafe { [0, shim::shim_gfp_dma32, shim::shim_gfp_dma] };
        for zone in zones.into_iter().skip(self.zones_left_out) {
            let Some(block) = PageBlock::new(order.min(HUGE_PAGE_ORDER), self.node, zone) else {
                return Ok(Growth::NoneFree);
            };
            let (start, length) = (physical(block.first.as_ptr()), PAGE_SIZE << block.order);
            if start.get().saturating_add(length) <= self.below.get() {
                self.blocks.push(block, charged())?;
                self.extents.push(start, length)?;
                return Ok(Growth::Added);
            }
            self.zones_left_out = self.zones_left_out.saturating_add(1);
        }
        Ok(Growth::TooHigh)
    }

    pub(crate) fn into_frames(self) -> Result<Frames> {
        // SAFETY: By the invariant, and nothing else uses the blocks.
        unsafe { Frames::owned_by(self.blocks, self.extents, Nature::OWN_RAM) }
    }
}

/// # Invariants
///
/// `first` came from `alloc_pages` with `order`.
struct PageBlock {
    first: NonNull<bindings::page>,
    order: u32,
}

// SAFETY: Any thread may free the block.
unsafe impl Send for PageBlock {}
// SAFETY: It has no methods.
unsafe impl Sync for PageBlock {}

impl PageBlock {
    /// It tries hard only for a single page, and never wakes the OOM killer.
    fn new(order: u32, node: Option<Node>, zone: u32) -> Option<Self> {
        // SAFETY: The statics are constant, and the allocator has this order and this node.
        let first = unsafe {
            let effort = match order {
                0 => shim::shim_gfp_retry_mayfail,
                _ => shim::shim_gfp_noretry,
            };
            let flags =
                bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_ZERO | bindings::__GFP_NOWARN;
            match node {
                Some(node) => shim::shim_alloc_pages_on(node.0, flags | effort | zone, order),
                None => shim::shim_alloc_pages(flags | effort | zone, order),
            }
        };
        NonNull::new(first).map(|first| Self { first, order })
    }
}

impl Drop for PageBlock {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::__free_pages(self.first.as_ptr(), self.order) };
        task::reschedule();
    }
}

/// Ordinary user pages, pinned for long-term DMA. Dropping them may lock folios.
///
/// # Invariants
///
/// Each element of `pages` holds one pin.
pub(crate) struct PinnedPages {
    pages: KVVec<*mut bindings::page>,
    writable: bool,
}

// SAFETY: Any thread may unpin.
unsafe impl Send for PinnedPages {}
// SAFETY: The methods only read the array.
unsafe impl Sync for PinnedPages {}

impl PinnedPages {
    /// Pins whole pages of the current process, which must not hold its `mmap_lock`.
    pub(crate) fn new(range: Extent<UserAddr>, writable: bool) -> Result<Self> {
        const BATCH: usize = 512;
        let count = (range.length() >> PAGE_SHIFT) as usize;
        let flags = bindings::FOLL_LONGTERM | if writable { bindings::FOLL_WRITE } else { 0 };
        let mut pinned = Self {
            pages: KVVec::new(),
            writable,
        };
        while pinned.pages.len() < count {
            task::pause_point()?;
            let done = pinned.pages.len();
            let batch = count.saturating_sub(done).min(BATCH);
            pinned.pages.reserve(batch, charged())?;
            let next = range
                .start()
                .get()
                .saturating_add((done as u64) << PAGE_SHIFT) as usize;
            let out = pinned.pages.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: `out` has room for `batch` pointers.
            let got = unsafe { bindings::pin_user_pages_fast(next, batch as c_int, flags, out) };
            to_result(got)?;
            if got == 0 {
                return Err(EFAULT);
            }
            // SAFETY: The call initialised and pinned `got` elements, at most `batch`.
            unsafe { pinned.pages.inc_len(got as usize) };
        }
        Ok(pinned)
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.writable
    }

    pub(crate) fn into_frames(self) -> Outcome<Frames> {
        let mut extents = ExtentList::new();
        for page in &self.pages {
            extents.push(physical(*page), PAGE_SIZE)?;
        }
        let nature = Nature {
            ram: true,
            writable: self.writable,
        };
        // SAFETY: The pins keep the pages, which hold a process's data and none of the kernel's.
        Ok(unsafe { Frames::owned_by(self, extents, nature) }?)
    }
}

impl Drop for PinnedPages {
    fn drop(&mut self) {
        for batch in self.pages.chunks_mut(4096) {
            // SAFETY: By the invariant.
            unsafe {
                bindings::unpin_user_pages_dirty_lock(
                    batch.as_mut_ptr(),
                    batch.len(),
                    self.writable,
                )
            };
            task::reschedule();
        }
    }
}
