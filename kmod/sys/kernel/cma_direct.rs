// SPDX-License-Identifier: GPL-2.0

//! The default CMA area, on kernels that export its allocator.

use crate::sys::shim;
use core::ptr::NonNull;
use kernel::bindings;

fn area() -> Option<NonNull<bindings::cma>> {
    // SAFETY: No requirements. The area is never freed.
    NonNull::new(unsafe { shim::shim_default_cma() })
}

pub(in crate::sys) fn has_area() -> bool {
    area().is_some()
}

/// # Invariants
///
/// `pages` pages from `first` came from `area`. Nobody takes a reference on them, which would make
/// `cma_release` leak the whole run.
pub(in crate::sys) struct Run {
    area: NonNull<bindings::cma>,
    pub(in crate::sys) first: NonNull<bindings::page>,
    pages: usize,
}

// SAFETY: Any thread may release the run.
unsafe impl Send for Run {}
// SAFETY: It has no methods.
unsafe impl Sync for Run {}

impl Run {
    pub(in crate::sys) const COMES_ZEROED: bool = false;
    pub(in crate::sys) const LEAST_PAGES: usize = 1;

    /// The run starts at a multiple of `1 << order` pages.
    pub(in crate::sys) fn new(pages: usize, order: u32) -> Option<Self> {
        let area = area()?;
        // SAFETY: The area is valid.
        let first = unsafe { bindings::cma_alloc(area.as_ptr(), pages, order, true) };
        let first = NonNull::new(first)?;
        Some(Self { area, first, pages })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::cma_release(self.area.as_ptr(), self.first.as_ptr(), self.pages) };
    }
}
