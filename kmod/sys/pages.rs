// SPDX-License-Identifier: GPL-2.0

//! Owners of RAM: CMA runs, blocks of host pages and pinned user pages. Each turns into [`Frames`].

use super::{
    arch::{HUGE_PAGE_ORDER, HUGE_PAGE_SIZE},
    compat::cma,
    frames::{Frames, Nature},
    shim, task,
};
use crate::{
    address::{PhysAddr, UserAddr},
    allocation::charged,
    extent::{Extent, Position},
    range::{self, ExtentList, PAGE_SHIFT, PAGE_SIZE},
    refusal::Outcome,
};
use core::ptr::NonNull;
use kernel::{bindings, error::to_result, prelude::*};

fn physical(page: *mut bindings::page) -> PhysAddr {
    // SAFETY: This is arithmetic on the pointer only.
    PhysAddr::new(unsafe { shim::shim_page_to_phys(page) })
}

/// Proof that there is a default CMA area.
#[derive(Clone, Copy)]
pub(crate) struct CmaArea(());

impl CmaArea {
    pub(crate) fn get() -> Option<Self> {
        cma::has_area().then_some(Self(()))
    }

    /// How much of the area an allocation of `length` bytes takes.
    pub(crate) fn footprint(length: u64) -> u64 {
        length.max((cma::Run::LEAST_PAGES as u64) << PAGE_SHIFT)
    }

    /// CMA bytes that nothing occupies, in all areas.
    pub(crate) fn free_bytes() -> u64 {
        // SAFETY: No requirements.
        unsafe { shim::shim_free_cma_pages() }.saturating_mul(PAGE_SIZE)
    }

    /// Allocates zeroed pages, aligned so that a NIC's large pages fit. `ENOSPC` if there is no
    /// such run.
    pub(crate) fn allocate(self, length: u64) -> Outcome<Frames> {
        let pages = length >> PAGE_SHIFT;
        let order = if length < HUGE_PAGE_SIZE {
            0
        } else {
            HUGE_PAGE_ORDER
        };
        let Some(run) = cma::Run::new(pages as usize, order) else {
            task::pause_point()?;
            return Err(ENOSPC.into());
        };
        let extent = range::bytes(physical(run.first.as_ptr()), pages << PAGE_SHIFT)?;
        if !cma::Run::COMES_ZEROED {
            for part in extent.cut_at_multiples(HUGE_PAGE_SIZE) {
                task::pause_point()?;
                // SAFETY: These bytes lie in the run, which is ours and in the direct map.
                unsafe {
                    shim::shim_phys_to_virt(part.start().get())
                        .write_bytes(0, part.length() as usize)
                };
            }
        }
        let mut extents = ExtentList::new();
        extents.push(extent.start(), extent.length())?;
        // SAFETY: The extent lies in the run, which nothing else uses.
        Ok(unsafe { Frames::owned_by(run, extents, Nature::OWN_RAM) }?)
    }
}

/// Zeroed pages that are charged to the caller's cgroup, gathered block by block.
///
/// # Invariants
///
/// `extents` lists only pages of `blocks`.
pub(crate) struct HostPages {
    extents: ExtentList<PhysAddr>,
    blocks: KVVec<PageBlock>,
}

impl HostPages {
    pub(crate) fn with_room_for(blocks: usize) -> Outcome<Self> {
        Ok(Self {
            blocks: KVVec::with_capacity(blocks, charged())?,
            extents: ExtentList::with_capacity(blocks)?,
        })
    }

    pub(crate) fn length(&self) -> u64 {
        self.extents.length()
    }

    /// Adds `1 << order` contiguous pages, and returns whether there were any. It tries hard only
    /// for a single page, and never wakes the OOM killer.
    pub(crate) fn grow(&mut self, order: u32) -> Outcome<bool> {
        let order = order.min(HUGE_PAGE_ORDER);
        // SAFETY: The statics are constant, and the order is one that the allocator has.
        let first = unsafe {
            let effort = match order {
                0 => shim::shim_gfp_retry_mayfail,
                _ => shim::shim_gfp_noretry,
            };
            let flags =
                bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_ZERO | bindings::__GFP_NOWARN;
            shim::shim_alloc_pages(flags | effort, order)
        };
        let Some(first) = NonNull::new(first) else {
            return Ok(false);
        };
        self.blocks.push(PageBlock { first, order }, charged())?;
        self.extents
            .push(physical(first.as_ptr()), PAGE_SIZE << order)?;
        Ok(true)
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
