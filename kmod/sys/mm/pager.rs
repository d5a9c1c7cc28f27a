// SPDX-License-Identifier: GPL-2.0

//! Mappings whose pages are inserted at fault time.

use super::space::Vma;
use crate::{
    address::UserAddr,
    extent::{Extent, Position},
    sys::{arch::HUGE_PAGE_SIZE, shim},
};
use core::marker::PhantomData;
use kernel::{
    bindings,
    mm::virt::{VmaNew, VmaRef},
    prelude::*,
    sync::{Arc, ArcBorrow},
    types::ForeignOwnable,
};

pub(crate) trait Pager: Send + Sync + Sized + 'static {
    /// `None` raises `SIGBUS`.
    fn fault(&self, fault: Fault<'_>) -> Option<Inserted>;

    /// Copies between `buffer` and the file at `offsets`, for `/proc/PID/mem` and `ptrace`.
    /// The kernel asks only where it cannot pin a page.
    fn access(&self, _offsets: Extent, _buffer: &mut [u8], _writes: bool) -> Result {
        Err(EIO)
    }
}

/// A page fault that is being handled.
pub(crate) struct Fault<'a> {
    vma: &'a VmaRef,
    /// The start of the page that was touched.
    address: UserAddr,
}

/// A `vm_fault_t`.
pub(crate) struct Inserted(pub(in crate::sys) u32);

impl<'a> Fault<'a> {
    pub(in crate::sys) fn vma(&self) -> Vma<'a> {
        Vma(self.vma)
    }

    pub(in crate::sys) fn address(&self) -> UserAddr {
        self.address
    }

    /// The part of the mapping that shares a page table with the page that was touched.
    pub(in crate::sys) fn neighbourhood(&self) -> Option<Extent<UserAddr>> {
        let table = Extent::new(self.address, 1)?.rounded_out(HUGE_PAGE_SIZE)?;
        table.intersection(Extent::between(self.vma().start(), self.vma().end())?)
    }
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
            access: Some(Self::access),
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

    pub(crate) fn serves(&'static self, vma: Vma<'_>) -> bool {
        core::ptr::eq(vma.operations(), &self.0)
    }

    /// The pager of `vma`, and the file offset of `address`, if the mapping is ours.
    pub(crate) fn recognise(
        &'static self,
        vma: Vma<'_>,
        address: UserAddr,
    ) -> Option<(Arc<T>, u64)> {
        self.serves(vma).then(|| {
            // SAFETY: The VMA has this table, and is locked.
            let pager = unsafe { Self::pager(vma.0.as_ptr()) };
            (pager.into(), vma.file_offset(address))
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

    /// Returns how many bytes it has copied.
    ///
    /// # Safety
    ///
    /// `raw` has this table and is locked, and `buffer` has `length` bytes that nobody else uses.
    unsafe extern "C" fn access(
        raw: *mut bindings::vm_area_struct,
        address: c_ulong,
        buffer: *mut c_void,
        length: c_int,
        writes: c_int,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        let (vma, pager) = unsafe { (Vma(VmaRef::from_raw(raw)), Self::pager(raw)) };
        let (address, writes) = (UserAddr::new(address as u64), writes != 0);
        // A debugger forces its way past the mapping's rights, and does not stop at its end.
        let is_allowed = vma.is_readable() && (vma.is_writable() || !writes);
        let offsets = Extent::between(address, vma.end()).and_then(|rest| {
            let length = rest.length().min(length.try_into().ok()?);
            Extent::new(vma.file_offset(address), length)
        });
        let Some(offsets) = offsets.filter(|_| is_allowed) else {
            return 0;
        };
        let length = offsets.length() as usize;
        // SAFETY: The buffer is at least that long.
        let buffer = unsafe { core::slice::from_raw_parts_mut(buffer.cast(), length) };
        let done = pager.access(offsets, buffer, writes);
        done.map_or(0, |()| length as c_int)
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
                UserAddr::new(shim::shim_fault_address(raw)),
                Self::pager(vma),
            )
        };
        let answer = pager.fault(Fault { vma, address });
        answer.map_or(bindings::vm_fault_reason_VM_FAULT_SIGBUS, |answer| answer.0)
    }
}
