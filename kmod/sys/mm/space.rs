// SPDX-License-Identifier: GPL-2.0

//! Reading the current process's address space.

use crate::{
    address::{PhysAddr, UserAddr},
    extent::{Extent, Position},
    range::{PAGE_SHIFT, PAGE_SIZE},
    sys::{
        arch::{PageTableEntry, Protection, HUGE_PAGE_SIZE},
        shim, task,
    },
};
use core::{mem::MaybeUninit, ptr::NonNull};
use kernel::{
    bindings,
    error::to_result,
    mm::virt::{flags, VmaNew, VmaRef},
    prelude::*,
    types::NotThreadSafe,
};

/// The address space of the current task.
///
/// # Invariants
///
/// `mm` is `current->mm`. Values live only within one system call, which cannot change that.
pub(crate) struct AddressSpace {
    mm: NonNull<bindings::mm_struct>,
    _not_send: NotThreadSafe,
}

impl AddressSpace {
    pub(crate) fn current() -> Result<Self> {
        let mm = current!().mm().ok_or(EFAULT)?.as_raw();
        Ok(Self {
            mm: NonNull::new(mm).ok_or(EFAULT)?,
            _not_send: NotThreadSafe,
        })
    }

    pub(in crate::sys) fn as_raw(&self) -> *mut bindings::mm_struct {
        self.mm.as_ptr()
    }

    /// Unique for as long as a notifier is registered on this address space.
    pub(crate) fn identity(&self) -> usize {
        self.as_raw() as usize
    }

    pub(crate) fn lock(&self) -> Result<Locked<'_>> {
        // SAFETY: By the invariant the mm has users.
        to_result(unsafe { shim::shim_mmap_read_lock_killable(self.as_raw()) })?;
        Ok(Locked(self))
    }
}

/// Holds `mmap_lock` for reading.
pub(crate) struct Locked<'a>(&'a AddressSpace);

impl Locked<'_> {
    /// The first mapping that ends above `address`. It may also start above it.
    pub(crate) fn vma_from(&self, address: UserAddr) -> Option<Vma<'_>> {
        // SAFETY: The lock is held.
        let vma = NonNull::new(unsafe { shim::shim_find_vma(self.0.as_raw(), address.get()) })?;
        // SAFETY: The lock keeps the VMA in place for the borrow of `self`.
        Some(Vma(unsafe { VmaRef::from_raw(vma.as_ptr()) }))
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // SAFETY: `lock` took it, on this thread.
        unsafe { shim::shim_mmap_read_unlock(self.0.as_raw()) };
    }
}

/// A mapping, seen under `mmap_lock`.
#[derive(Clone, Copy)]
pub(crate) struct Vma<'a>(pub(in crate::sys) &'a VmaRef);

/// Contiguous memory that one page table entry maps, or several alike, from the address asked for.
#[derive(Clone, Copy)]
pub(crate) struct Leaf {
    pub(crate) physical: PhysAddr,
    pub(crate) length: u64,
    pub(crate) writable: bool,
    pub(crate) protection: Protection,
}

/// The bytes that `first` maps together with the entries behind it, as far as each maps the next page
/// in the same way. Looking each up through `follow_pfnmap_start` costs as much as pinning it, and
/// no other walker that is exported copes with huge entries.
///
/// # Safety
///
/// `first` and the `count` entries from it lie in one page table, which is locked.
unsafe fn run_length(first: *mut bindings::pte_t, count: usize) -> u64 {
    // SAFETY: By the caller's promise, for each index below. The hardware may set bits meanwhile, so
    // each is read whole, as by `READ_ONCE`.
    let entry = |index| PageTableEntry(unsafe { first.cast::<u64>().add(index).read_volatile() });
    let successors = entry(0).count_successors(count.saturating_sub(1), |index| {
        entry(index.wrapping_add(1))
    });
    (successors as u64).saturating_add(1) << PAGE_SHIFT
}

/// The part of its file that a new mapping shows.
pub(crate) fn file_range(vma: &VmaNew) -> Option<Extent> {
    let vma = Vma(vma);
    Extent::between(vma.start(), vma.end())?.moved_to(vma.file_offset(vma.start()))
}

/// Makes a new mapping start `offset` bytes further into its file, which is whole pages.
pub(crate) fn skip(vma: &VmaNew, offset: u64) {
    // SAFETY: The VMA is being set up, so it is in no tree that is sorted by this.
    unsafe { shim::shim_vma_skip_pages(vma.as_ptr(), offset >> PAGE_SHIFT) };
}

impl Vma<'_> {
    pub(crate) fn start(self) -> UserAddr {
        UserAddr::new(self.0.start() as u64)
    }

    pub(crate) fn end(self) -> UserAddr {
        UserAddr::new(self.0.end() as u64)
    }

    /// The position in its file of `address`, which lies in the mapping.
    pub(crate) fn file_offset(self, address: UserAddr) -> u64 {
        // SAFETY: The VMA is valid.
        unsafe { shim::shim_vma_page_index(self.0.as_ptr(), address.get()) }
            .saturating_mul(PAGE_SIZE)
            .saturating_add(address.get() % PAGE_SIZE)
    }

    fn has(self, flag: bindings::vm_flags_t) -> bool {
        self.0.flags() & flag != 0
    }

    pub(crate) fn is_readable(self) -> bool {
        self.has(flags::READ)
    }

    pub(crate) fn is_writable(self) -> bool {
        self.has(flags::WRITE)
    }

    pub(crate) fn is_shared(self) -> bool {
        self.has(flags::MAYSHARE)
    }

    /// Whether the kernel lets a module read its page table entries.
    pub(crate) fn is_walkable(self) -> bool {
        self.has(flags::PFNMAP | flags::IO)
    }

    /// Whether `address` has an ordinary page. A mixed map can have device memory instead, and only
    /// its entry tells.
    pub(crate) fn is_pinnable(self, address: UserAddr) -> bool {
        let has_page = || self.has_ordinary_page(address);
        !self.is_walkable()
            && (!self.has(flags::MIXEDMAP)
                || has_page()
                || self.fault_in(address, false).is_err()
                || has_page())
    }

    /// Whether the fast path of pinning, which ignores `VM_IO`, finds a page at `address` now.
    pub(crate) fn has_ordinary_page(self, address: UserAddr) -> bool {
        self.page(address, false, false).is_some()
    }

    /// The page that is at `address` now. Only with `p2p` may that be one of a BAR.
    fn page(self, address: UserAddr, write: bool, p2p: bool) -> Option<PhysAddr> {
        // SAFETY: No requirements. It takes no lock.
        let physical = unsafe { shim::shim_lookup_page(address.get(), write, p2p) };
        (physical != u64::MAX).then_some(PhysAddr::new(physical))
    }

    /// As [`Self::leaf`], in a mapping that is not walkable.
    fn leaf_by_page(self, address: UserAddr) -> Option<Leaf> {
        let for_writing = self.page(address, true, true);
        Some(Leaf {
            physical: for_writing.or_else(|| self.page(address, false, true))?,
            length: PAGE_SIZE,
            writable: for_writing.is_some(),
            // SAFETY: The VMA is valid and locked.
            protection: Protection(unsafe { shim::shim_vma_protection(self.0.as_ptr()) }),
        })
    }

    pub(crate) fn is_pfnmap(self) -> bool {
        self.has(flags::PFNMAP)
    }

    pub(in crate::sys) fn is_mixedmap(self) -> bool {
        self.has(flags::MIXEDMAP)
    }

    pub(in crate::sys) fn operations(self) -> *const bindings::vm_operations_struct {
        // SAFETY: The VMA is valid and locked.
        unsafe { (*self.0.as_ptr()).vm_ops }
    }

    /// Whether the owner wants to see first writes (perf, GEM shmem, a frame buffer with deferred
    /// I/O) or vets rights itself (SGX).
    pub(crate) fn owner_polices_access(self) -> bool {
        // SAFETY: The table, if there is one, outlives the VMA.
        unsafe { self.operations().as_ref() }.is_some_and(|ops| {
            // A raw frame never reaches `page_mkwrite`, and sysfs has that for every file.
            let sees_pages = ops.page_mkwrite.is_some() && self.has(flags::IO) && !self.is_pfnmap();
            sees_pages || ops.pfn_mkwrite.is_some() || ops.mprotect.is_some()
        })
    }

    /// The entry for the start of `range`, if one is present, with those in `range` that continue
    /// it. Only a notifier tells how long it stays true.
    pub(crate) fn leaf(self, range: Extent<UserAddr>) -> Option<Leaf> {
        let address = range.start().get();
        if !Extent::between(self.start(), self.end())?.contains(range) {
            return None;
        }
        if !self.is_walkable() {
            return self.leaf_by_page(range.start());
        }
        let mut found = MaybeUninit::uninit();
        // SAFETY: `mmap_lock` is held, and the address lies in this walkable mapping.
        if !unsafe { shim::shim_leaf_lock(self.0.as_ptr(), address, found.as_mut_ptr()) } {
            return None;
        }
        // SAFETY: The call succeeded.
        let found = unsafe { found.assume_init() };
        let length = if found.entry.is_null() {
            (!found.huge_mask & !address).saturating_add(1)
        } else {
            let in_table = HUGE_PAGE_SIZE.saturating_sub(address % HUGE_PAGE_SIZE);
            let pages = in_table.min(range.length()) >> PAGE_SHIFT;
            // SAFETY: The table has that many entries from here, and is locked until below.
            unsafe { run_length(found.entry.cast(), pages as usize) }
        };
        // SAFETY: Pairs with the successful lock.
        unsafe { shim::shim_leaf_unlock(&found) };
        Some(Leaf {
            physical: PhysAddr::new(found.pfn << PAGE_SHIFT),
            length,
            writable: found.writable,
            protection: Protection(found.protection),
        })
    }

    /// Faults the start of `range` in, and reads its entry. A driver's handler may return early, with
    /// no page, while a signal is pending.
    pub(crate) fn leaf_after_fault(self, range: Extent<UserAddr>, write: bool) -> Result<Leaf> {
        task::despite_signals(|| {
            self.fault_in(range.start(), write)?;
            self.leaf(range).ok_or(ENODATA)
        })
    }

    /// Faults `address` in, as an access from user space would.
    fn fault_in(self, address: UserAddr, write: bool) -> Result {
        let flags = if write {
            bindings::fault_flag_FAULT_FLAG_WRITE
        } else {
            0
        };
        let mm = self.0.mm().as_raw();
        // SAFETY: `mmap_lock` is held, and without an `unlocked` pointer it is never dropped.
        to_result(unsafe {
            bindings::fixup_user_fault(mm, address.get() as usize, flags, core::ptr::null_mut())
        })
    }
}
