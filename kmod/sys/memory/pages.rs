// SPDX-License-Identifier: GPL-2.0

//! Owners of RAM: blocks of host pages, and pinned user pages. Each turns into [`Frames`].

use super::{
    frames::{Frames, Nature},
    numa::NumaNode,
};
use crate::{
    address::{PhysAddr, UserAddr},
    allocation::charged,
    extent::{Extent, Position},
    range::{ExtentList, PAGE_SHIFT, PAGE_SIZE},
    refusal::Outcome,
    sys::{arch::HUGE_PAGE_ORDER, shim, task},
};
use core::ptr::NonNull;
use kernel::{bindings, error::to_result, prelude::*};

pub(in crate::sys) fn physical(page: *mut bindings::page) -> PhysAddr {
    // SAFETY: This is arithmetic on the pointer only.
    PhysAddr::new(unsafe { shim::shim_page_to_phys(page) })
}

/// One way of looking for blocks.
#[derive(Clone, Copy)]
struct Attempt {
    zone: u32,
    /// Whether it goes on after a block that is too high.
    searches: bool,
}

/// Zeroed pages that are charged to the caller's cgroup, gathered block by block.
///
/// # Invariants
///
/// `extents` lists only pages of `blocks`.
pub(crate) struct HostPages {
    extents: ExtentList<PhysAddr>,
    blocks: KVVec<PageBlock>,
    node: Option<NumaNode>,
    below: PhysAddr,
    attempts_made: usize,
    /// Held for a moment, so that the allocator gets past them.
    too_high: KVVec<PageBlock>,
}

impl HostPages {
    /// All blocks will lie on `node`, if there is one, and end at or before `below`.
    pub(crate) fn new(blocks: usize, node: Option<NumaNode>, below: PhysAddr) -> Outcome<Self> {
        Ok(Self {
            node,
            below,
            attempts_made: 0,
            too_high: KVVec::new(),
            blocks: KVVec::with_capacity(blocks, charged())?,
            extents: ExtentList::with_capacity(blocks)?,
        })
    }

    pub(crate) fn length(&self) -> u64 {
        self.extents.length()
    }

    /// The allocator knows only zones. A search through all of RAM is slow, and the lowest zone is
    /// tiny, so those come last.
    fn attempt(&self) -> Option<Attempt> {
        // SAFETY: The statics are constant.
        let (dma32, dma) = unsafe { (shim::shim_gfp_dma32, shim::shim_gfp_dma) };
        let below = self.below.get();
        let has_limit = below != u64::MAX;
        let all = [
            (true, 0, false),
            (has_limit, dma32, true),
            (has_limit && below > 1 << 32, 0, true),
            (has_limit, dma, true),
        ];
        let (_, zone, searches) = all.into_iter().filter(|it| it.0).nth(self.attempts_made)?;
        Some(Attempt { zone, searches })
    }

    /// Returns whether there is another place to look, where there may be large blocks again.
    pub(crate) fn look_elsewhere(&mut self) -> bool {
        self.too_high.clear();
        self.attempts_made = self.attempts_made.saturating_add(1);
        self.attempt().is_some()
    }

    fn is_low(&self, block: &PageBlock) -> bool {
        block.extent().is_some_and(|it| it.end() <= self.below)
    }

    /// Adds `1 << order` contiguous pages, and returns whether it found any.
    pub(crate) fn grow(&mut self, order: u32) -> Outcome<bool> {
        let order = order.min(HUGE_PAGE_ORDER);
        while let Some(Attempt { zone, searches }) = self.attempt() {
            if !self.too_high.is_empty() && !self.uncover_low_block(order, zone)? {
                break;
            }
            let Some(block) = PageBlock::zeroed(order, self.node, zone) else {
                break;
            };
            if let Some(extent) = block.extent().filter(|_| self.is_low(&block)) {
                self.blocks.push(block, charged())?;
                self.extents.push(extent.start(), extent.length())?;
                return Ok(true);
            }
            match searches {
                true => self.too_high.push(block, charged())?,
                false => _ = self.look_elsewhere(),
            }
        }
        Ok(false)
    }

    /// Takes free blocks until one is low enough, and gives that one back for the next allocation. It
    /// has nothing reclaimed, and stops before others run short.
    fn uncover_low_block(&mut self, order: u32, zone: u32) -> Result<bool> {
        let reserve = NumaNode::all()
            .map(NumaNode::ordinary_bytes)
            .fold(0, u64::saturating_add)
            / 32;
        let free = || {
            // SAFETY: No requirements.
            unsafe { shim::shim_free_pages().saturating_sub(shim::shim_free_cma_pages()) }
        };
        while free() << PAGE_SHIFT > reserve {
            let Some(block) = PageBlock::new(order, self.node, zone) else {
                break;
            };
            if self.is_low(&block) {
                return Ok(true);
            }
            self.too_high.push(block, charged())?;
            task::pause_point()?;
        }
        Ok(false)
    }

    pub(crate) fn into_frames(self) -> Result<Frames> {
        drop(self.too_high);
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
    fn zeroed(order: u32, node: Option<NumaNode>, zone: u32) -> Option<Self> {
        // SAFETY: The statics are constant.
        let effort = unsafe {
            match order {
                0 => shim::shim_gfp_retry_mayfail,
                _ => shim::shim_gfp_noretry,
            }
        };
        let flags = bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_ZERO;
        Self::new(order, node, flags | effort | zone)
    }

    /// It lies within the caller's cpuset. It is compound, or whoever took and dropped a reference on a
    /// later page would free that.
    fn new(order: u32, node: Option<NumaNode>, flags: u32) -> Option<Self> {
        // SAFETY: The static is constant, and the allocator has this order and this node.
        let first = unsafe {
            let flags = flags | shim::shim_gfp_compound | shim::shim_gfp_hardwall;
            let flags = flags | bindings::__GFP_NOWARN;
            match node {
                Some(node) => shim::shim_alloc_pages_on(node.number(), flags, order),
                None => shim::shim_alloc_pages(flags, order),
            }
        };
        NonNull::new(first).map(|first| Self { first, order })
    }

    fn extent(&self) -> Option<Extent<PhysAddr>> {
        Extent::new(physical(self.first.as_ptr()), PAGE_SIZE << self.order)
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

    pub(crate) fn into_pages(self) -> Outcome<ProcessPages> {
        let mut extents = ExtentList::new();
        for page in &self.pages {
            extents.push(physical(*page), PAGE_SIZE)?;
        }
        let nature = Nature {
            ram: true,
            writable: self.writable,
        };
        // SAFETY: The pins keep the pages, which hold a process's data and none of the kernel's.
        Ok(ProcessPages(unsafe {
            Frames::owned_by(self, extents, nature)
        }?))
    }
}

/// Frames that nobody can take away, so that a mapping of them needs nothing to stop it.
pub(crate) struct ProcessPages(Frames);

impl ProcessPages {
    pub(crate) fn frames(&self) -> &Frames {
        &self.0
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
