// SPDX-License-Identifier: GPL-2.0

//! Scatter-gather tables of DMA addresses alone. The `kernel` crate's are made of pages.

use super::shim;
use kernel::{
    bindings,
    error::to_result,
    prelude::*, //
};

/// # Invariants
///
/// The table came from `sg_alloc_table`.
pub(crate) struct SgTable(bindings::sg_table);

// SAFETY: Any thread may free it.
unsafe impl Send for SgTable {}
// SAFETY: Rust never reads the entries once they are made.
unsafe impl Sync for SgTable {}

impl SgTable {
    /// Makes an entry of each address and length.
    pub(crate) fn new(entries: impl Iterator<Item = (u64, u32)> + Clone) -> Result<Self> {
        let count = u32::try_from(entries.clone().count())?;
        let mut raw: bindings::sg_table = pin_init::zeroed();
        let flags = bindings::GFP_KERNEL_ACCOUNT | bindings::__GFP_NOWARN;
        // SAFETY: `raw` is writable, and is left empty on failure.
        to_result(unsafe { bindings::sg_alloc_table(&mut raw, count, flags) })?;
        let mut next = raw.sgl;
        for (address, length) in entries.take(count as usize) {
            // SAFETY: The table has `count` entries, and `next` walks them in order.
            next = unsafe { shim::shim_sg_fill(next, address, length) };
        }
        Ok(Self(raw))
    }

    /// A copy of the head, valid while `self` lives. Its user may edit the entries.
    pub(super) fn head(&self) -> bindings::sg_table {
        self.0
    }
}

impl Drop for SgTable {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::sg_free_table(&mut self.0) };
    }
}
