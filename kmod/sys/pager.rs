// SPDX-License-Identifier: GPL-2.0

//! Mappings whose pages are inserted at fault time.
//!
//! Only small entries are ever inserted. `fork` and `mremap` copy and move a huge PFN entry without
//! the locks that `unmap_mapping_range` relies on, so such an entry can outlive a zap.

use super::{iomem::Cache, mm::Vma, shim, HUGE_PAGE_SIZE, PAGE_SIZE};
use core::marker::PhantomData;
use kernel::{
    bindings,
    mm::virt::{VmaNew, VmaRef},
    page::Page,
    prelude::*,
    sync::{Arc, ArcBorrow},
    types::ForeignOwnable,
};

pub(crate) trait Pager: Send + Sync + Sized + 'static {
    /// Answers with one of the methods of [`Fault`], or with `None` if there is no such memory.
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted>;
}

/// A page fault that is being handled.
pub(crate) struct Fault<'a> {
    vma: &'a VmaRef,
    /// The start of the page that was touched.
    address: u64,
}

/// A `vm_fault_t`.
pub(crate) struct Inserted(u32);

impl Fault<'_> {
    /// Maps the page that was touched, and the others of the mapping that share its page table.
    /// `physical` gives the address of the page at an offset in the file.
    pub(crate) fn insert_frames(self, physical: impl Fn(u64) -> Option<u64>) -> Option<Inserted> {
        let vma = Vma(self.vma);
        let table = self.address & !(HUGE_PAGE_SIZE - 1);
        let first = table.max(vma.start());
        let end = table.saturating_add(HUGE_PAGE_SIZE).min(vma.end());
        let insert = |address, offset| {
            let physical = physical(offset)?;
            // SAFETY: The fault holds the lock of this shared `VM_PFNMAP` mapping.
            Some(unsafe { shim::shim_insert_frame(self.vma.as_ptr(), address, physical) })
        };

        let result = insert(self.address, file_offset(self.vma, self.address))?;
        let offsets = (file_offset(self.vma, first)..u64::MAX).step_by(PAGE_SIZE as usize);
        for (address, offset) in (first..end).step_by(PAGE_SIZE as usize).zip(offsets) {
            if insert(address, offset) != Some(bindings::vm_fault_reason_VM_FAULT_NOPAGE) {
                break;
            }
        }
        Some(Inserted(result))
    }

    /// Maps `page`, on which the entry holds a reference. The mapping must be `VM_MIXEDMAP`.
    pub(super) fn insert_page(self, page: &Page) -> Option<Inserted> {
        let vma = self.vma.as_mixedmap_vma()?;
        Some(Inserted(
            match vma.vm_insert_page(self.address as usize, page) {
                // Another thread was faster.
                Ok(()) | Err(EBUSY) => bindings::vm_fault_reason_VM_FAULT_NOPAGE,
                Err(ENOMEM) => bindings::vm_fault_reason_VM_FAULT_OOM,
                Err(_) => bindings::vm_fault_reason_VM_FAULT_SIGBUS,
            },
        ))
    }
}

/// Makes `vma` a mapping of page frames, which nobody can pin.
pub(crate) fn prepare_for_frames(vma: &VmaNew, cache: Cache) -> Result {
    // Inserting a PFN into a private mapping is a BUG_ON.
    if !Vma(vma).is_shared() {
        return Err(EINVAL);
    }
    let raw = vma.as_ptr();
    // SAFETY: The VMA is being set up, so nobody else sees it.
    unsafe {
        shim::shim_vma_set_pfnmap(raw);
        match cache {
            Cache::Uncached => shim::shim_vma_set_uncached(raw),
            Cache::WriteCombined => shim::shim_vma_set_write_combined(raw),
            Cache::WriteBack => {}
        }
    }
    Ok(())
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
            ..pin_init::zeroed()
        };
        Self(table, PhantomData)
    }

    /// Hands `vma` to `pager`. It must be the last step of `mmap`, which may not fail afterwards.
    pub(crate) fn install(&'static self, vma: &VmaNew, pager: Arc<T>) {
        let raw = vma.as_ptr();
        // SAFETY: The VMA is being set up, so nobody else sees it. This establishes the invariant.
        unsafe {
            (*raw).vm_private_data = pager.into_foreign();
            (*raw).vm_ops = &self.0;
        }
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
        // SAFETY: A fault holds the lock of its VMA.
        let (vma, address, pager) = unsafe {
            let vma = shim::shim_fault_vma(raw);
            (
                VmaRef::from_raw(vma),
                shim::shim_fault_address(raw),
                Self::pager(vma),
            )
        };
        let answer = pager.fault(Fault { vma, address });
        answer.map_or(bindings::vm_fault_reason_VM_FAULT_SIGBUS, |answer| answer.0)
    }
}
