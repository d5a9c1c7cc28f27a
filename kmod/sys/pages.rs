// SPDX-License-Identifier: GPL-2.0

//! Owners of RAM: CMA runs, page blocks, pinned user pages and the status page.

use super::{
    charged,
    pager::{Fault, Inserted, Operations, Pager},
    shim, task, HUGE_PAGE_ORDER, HUGE_PAGE_SIZE, PAGE_SHIFT, PAGE_SIZE,
};
use core::ptr::NonNull;
use kernel::{
    bindings,
    error::to_result,
    mm::virt::VmaNew,
    page::Page,
    prelude::*,
    sync::atomic::{Atomic, Release},
};

fn physical(page: *mut bindings::page) -> u64 {
    // SAFETY: This is arithmetic on the pointer only.
    unsafe { shim::shim_page_to_phys(page) }
}

/// The default CMA area, which is never freed.
#[derive(Clone, Copy)]
pub(crate) struct CmaArea(NonNull<bindings::cma>);

impl CmaArea {
    pub(crate) fn get() -> Option<Self> {
        // SAFETY: No requirements.
        NonNull::new(unsafe { shim::shim_default_cma() }).map(Self)
    }

    /// CMA bytes that nothing occupies, in all areas.
    pub(crate) fn free_bytes() -> u64 {
        // SAFETY: No requirements.
        unsafe { shim::shim_free_cma_pages() }.saturating_mul(PAGE_SIZE)
    }

    /// Allocates zeroed pages, aligned so that huge mappings fit. `ENOSPC` if there is no such run.
    pub(crate) fn allocate(self, length: u64) -> Result<CmaRun> {
        let pages = length >> PAGE_SHIFT;
        let order = if length < HUGE_PAGE_SIZE {
            0
        } else {
            HUGE_PAGE_ORDER
        };
        // SAFETY: The area is valid.
        let first = unsafe { shim::shim_cma_alloc(self.0.as_ptr(), pages, order) };
        let Some(first) = NonNull::new(first) else {
            task::pause_point()?;
            return Err(ENOSPC);
        };
        let run = CmaRun {
            area: self,
            first,
            pages,
        };
        let end = run.physical().saturating_add(pages << PAGE_SHIFT);
        for start in (run.physical()..end).step_by(HUGE_PAGE_SIZE as usize) {
            task::pause_point()?;
            let bytes = end.saturating_sub(start).min(HUGE_PAGE_SIZE) as usize;
            // SAFETY: These bytes lie in the run, which is ours and in the direct map.
            unsafe { shim::shim_phys_to_virt(start).write_bytes(0, bytes) };
        }
        Ok(run)
    }
}

/// # Invariants
///
/// `pages` pages from `first` came from `area`. Nobody takes a reference on them, which would make
/// `cma_release` leak the whole run.
pub(crate) struct CmaRun {
    area: CmaArea,
    first: NonNull<bindings::page>,
    pages: u64,
}

// SAFETY: Any thread may release the run.
unsafe impl Send for CmaRun {}

impl CmaRun {
    pub(crate) fn physical(&self) -> u64 {
        physical(self.first.as_ptr())
    }
}

impl Drop for CmaRun {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { shim::shim_cma_release(self.area.0.as_ptr(), self.first.as_ptr(), self.pages) };
    }
}

/// Zeroed, contiguous pages that are charged to the caller's cgroup.
///
/// # Invariants
///
/// `first` came from `alloc_pages` with `order`.
pub(crate) struct PageBlock {
    first: NonNull<bindings::page>,
    order: u32,
}

// SAFETY: Any thread may free the block.
unsafe impl Send for PageBlock {}

impl PageBlock {
    /// Tries hard only for a single page, and never wakes the OOM killer.
    pub(crate) fn new(order: u32) -> Option<Self> {
        let order = order.min(HUGE_PAGE_ORDER);
        // SAFETY: The order is one that the allocator has.
        let first = unsafe {
            match order {
                0 => shim::shim_alloc_page_or_fail(),
                _ => shim::shim_alloc_pages_if_easy(order),
            }
        };
        NonNull::new(first).map(|first| Self { first, order })
    }

    pub(crate) fn physical(&self) -> u64 {
        physical(self.first.as_ptr())
    }

    pub(crate) fn length(&self) -> u64 {
        PAGE_SIZE << self.order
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
    pub(crate) fn new(address: u64, length: u64, writable: bool) -> Result<Self> {
        const BATCH: usize = 512;
        let count = (length >> PAGE_SHIFT) as usize;
        let mut pinned = Self {
            pages: KVVec::new(),
            writable,
        };
        while pinned.pages.len() < count {
            task::pause_point()?;
            let done = pinned.pages.len();
            let batch = count.saturating_sub(done).min(BATCH);
            pinned.pages.reserve(batch, charged())?;
            let next = address.saturating_add((done as u64) << PAGE_SHIFT);
            let out = pinned.pages.spare_capacity_mut().as_mut_ptr().cast();
            // SAFETY: `out` has room for `batch` pointers.
            let got = unsafe { shim::shim_pin_pages(next, batch as c_int, writable, out) };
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

    pub(crate) fn physical_addresses(&self) -> impl Iterator<Item = u64> + '_ {
        self.pages.iter().copied().map(physical)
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

/// A page of words that the kernel writes and user space reads.
#[derive(Clone)]
pub(crate) struct SharedPage(kernel::sync::Arc<Page>);

impl SharedPage {
    pub(crate) fn new() -> Result<Self> {
        let page = Page::alloc_page(charged() | __GFP_ZERO)?;
        Ok(Self(kernel::sync::Arc::new(page, charged())?))
    }

    /// Stores a word, after all earlier stores.
    pub(crate) fn store<const OFFSET: usize>(&self, value: u32) {
        const { assert!(OFFSET % 4 == 0 && OFFSET < PAGE_SIZE as usize) };
        // SAFETY: The word is aligned and inside the page, which is in the direct map. The kernel
        // only ever accesses it atomically.
        let word = unsafe {
            let page = shim::shim_phys_to_virt(physical(self.0.as_ptr()));
            Atomic::<u32>::from_ptr(page.byte_add(OFFSET).cast())
        };
        word.store(value, Release);
    }

    /// Maps the page, for good read-only. It is inserted at fault time, so that it comes back after
    /// `MADV_DONTNEED`.
    pub(crate) fn map(&self, vma: &VmaNew) -> Result {
        static OPERATIONS: Operations<Page> = Operations::new();
        vma.try_clear_maywrite().map_err(|_| EACCES)?;
        vma.set_dontexpand();
        vma.set_mixedmap();
        OPERATIONS.install(vma, self.0.clone());
        Ok(())
    }
}

impl Pager for Page {
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted> {
        fault.insert_page(self)
    }
}
