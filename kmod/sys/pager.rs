// SPDX-License-Identifier: GPL-2.0

//! `VM_PFNMAP` mappings whose pages are inserted at fault time.

use super::{iomem::Cache, mm::Vma, shim, HUGE_PAGE_ORDER, PAGE_SHIFT, PAGE_SIZE};
use core::marker::PhantomData;
use kernel::{
    bindings,
    mm::virt::{VmaNew, VmaRef},
    prelude::*,
    sync::{Arc, ArcBorrow},
    types::ForeignOwnable,
};

pub(crate) trait Pager: Send + Sync + Sized + 'static {
    /// Answers with [`Fault::insert`], or with `None` if there is no such memory.
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted>;
}

/// A page fault that is being handled.
pub(crate) struct Fault<'a> {
    raw: *mut bindings::vm_fault,
    /// Where the page starts in the file.
    pub(crate) offset: u64,
    /// That of a small or of a huge page.
    pub(crate) length: u64,
    _during_fault: PhantomData<&'a ()>,
}

/// A `vm_fault_t`.
pub(crate) struct Inserted(u32);

impl Fault<'_> {
    /// Maps [`Self::length`] bytes at `physical`, which must be aligned to that length.
    pub(crate) fn insert(self, physical: u64) -> Option<Inserted> {
        if physical.checked_rem(self.length) != Some(0) {
            return None;
        }
        // SAFETY: The fault is in progress on a shared `VM_PFNMAP` mapping that spans the page.
        Some(Inserted(unsafe {
            match self.length {
                PAGE_SIZE => shim::shim_insert_pte(self.raw, physical),
                _ => shim::shim_insert_pmd(self.raw, physical),
            }
        }))
    }
}

/// The position in its file of `address`, which lies in `vma`.
pub(crate) fn file_offset(vma: &VmaRef, address: u64) -> u64 {
    // SAFETY: The VMA is valid.
    unsafe { shim::shim_vma_page_index(vma.as_ptr(), address) }.saturating_mul(PAGE_SIZE)
}

/// The `vm_ops` for `T`. It goes in a static, whose address tells our mappings from others'.
///
/// # Invariants
///
/// Each VMA that has this table owns one `Arc<T>` in `vm_private_data`.
pub(crate) struct Operations<T>(bindings::vm_operations_struct, PhantomData<fn() -> T>);

// SAFETY: The table is never written.
unsafe impl<T> Sync for Operations<T> {}

impl<T: Pager> Operations<T> {
    pub(crate) const fn new() -> Self {
        let table = bindings::vm_operations_struct {
            open: Some(Self::open),
            close: Some(Self::close),
            fault: Some(Self::fault),
            huge_fault: Some(Self::huge_fault),
            ..pin_init::zeroed()
        };
        Self(table, PhantomData)
    }

    /// Hands `vma` to `pager`. It must be the last step of `mmap`, which may not fail afterwards.
    pub(crate) fn install(&'static self, vma: &VmaNew, pager: Arc<T>, cache: Cache) -> Result {
        // Inserting a PFN into a private mapping is a BUG_ON.
        if !Vma(vma).is_shared() {
            return Err(EINVAL);
        }
        let raw = vma.as_ptr();
        // SAFETY: The VMA is being set up, so nobody else sees it. This establishes the invariant.
        unsafe {
            shim::shim_vma_set_pfnmap(raw);
            match cache {
                Cache::Uncached => shim::shim_vma_set_uncached(raw),
                Cache::WriteCombined => shim::shim_vma_set_write_combined(raw),
                Cache::WriteBack => {}
            }
            (*raw).vm_private_data = pager.into_foreign();
            (*raw).vm_ops = &self.0;
        }
        Ok(())
    }

    /// The pager of `vma`, and the file offset of `address`, if the mapping is ours.
    pub(crate) fn recognise(&'static self, vma: Vma<'_>, address: u64) -> Option<(Arc<T>, u64)> {
        core::ptr::eq(vma.operations(), &self.0).then(|| {
            // SAFETY: The VMA has this table, and is locked.
            let pager = unsafe { Self::pager(vma.0.as_ptr()) };
            (pager.into(), file_offset(vma.0, address))
        })
    }

    /// # Safety
    ///
    /// `vma` has this table and stays in place for `'a`.
    unsafe fn pager<'a>(vma: *mut bindings::vm_area_struct) -> ArcBorrow<'a, T> {
        // SAFETY: By the caller's promise and the invariant.
        unsafe { <Arc<T> as ForeignOwnable>::borrow((*vma).vm_private_data) }
    }

    /// # Safety
    ///
    /// `vma` is a new copy of a live VMA that has this table.
    unsafe extern "C" fn open(vma: *mut bindings::vm_area_struct) {
        // SAFETY: The original holds the pager. The copy gets a reference of its own.
        core::mem::forget(Arc::from(unsafe { Self::pager(vma) }));
    }

    /// # Safety
    ///
    /// `vma` has this table and is going away.
    unsafe extern "C" fn close(vma: *mut bindings::vm_area_struct) {
        // SAFETY: By the invariant it owns this reference.
        drop(unsafe { Arc::<T>::from_foreign((*vma).vm_private_data) });
    }

    /// # Safety
    ///
    /// `raw` is a fault in progress on a VMA that has this table.
    unsafe extern "C" fn fault(raw: *mut bindings::vm_fault) -> bindings::vm_fault_t {
        // SAFETY: By the caller's promise.
        unsafe { Self::answer(raw, 0) }.map_or(bindings::vm_fault_reason_VM_FAULT_SIGBUS, |r| r.0)
    }

    /// # Safety
    ///
    /// As for `fault`.
    unsafe extern "C" fn huge_fault(
        raw: *mut bindings::vm_fault,
        order: c_uint,
    ) -> bindings::vm_fault_t {
        let inserted = match order {
            // SAFETY: By the caller's promise.
            HUGE_PAGE_ORDER => unsafe { Self::answer(raw, order) },
            _ => None,
        };
        inserted.map_or(bindings::vm_fault_reason_VM_FAULT_FALLBACK, |r| r.0)
    }

    /// # Safety
    ///
    /// As for `fault`, and `order` is that of the fault.
    unsafe fn answer(raw: *mut bindings::vm_fault, order: u32) -> Option<Inserted> {
        // SAFETY: A fault holds the lock of its VMA.
        let (vma, address, pager) = unsafe {
            let vma = shim::shim_fault_vma(raw);
            (
                VmaRef::from_raw(vma),
                shim::shim_fault_address(raw),
                Self::pager(vma),
            )
        };
        let shift = PAGE_SHIFT.saturating_add(order);
        let (start, length) = (address >> shift << shift, 1 << shift);
        if start < Vma(vma).start() || start.checked_add(length)? > Vma(vma).end() {
            return None;
        }
        pager.fault(Fault {
            raw,
            offset: file_offset(vma, start),
            length,
            _during_fault: PhantomData,
        })
    }
}
