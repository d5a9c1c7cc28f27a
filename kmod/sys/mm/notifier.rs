// SPDX-License-Identifier: GPL-2.0

//! MMU interval notifiers: being told before a range of an address space changes.

use super::space::AddressSpace;
use crate::{
    address::UserAddr,
    allocation::charged,
    extent::{Extent, Position},
    range::PAGE_SIZE,
    sys::{arch::HUGE_PAGE_SIZE, shim, task},
};
use kernel::{
    bindings, container_of,
    error::to_result,
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
    types::Opaque,
};

#[derive(Clone, Copy)]
pub(crate) enum Change {
    Unmap,
    Protection,
    Exit,
    Other,
}

/// Its methods run inside the memory manager, possibly in reclaim. They must not allocate, or wait
/// for anyone who does.
pub(crate) trait Watcher: Send + Sync + 'static {
    /// Whether there is nothing left to do, whatever changes. Must not sleep.
    fn is_finished(&self) -> bool;

    /// The change goes ahead when this returns.
    fn before(&self, change: Change);
}

/// Dropping it waits for every invalidation of the address space, so a [`Watcher`] must not.
///
/// # Invariants
///
/// `raw` is inserted, with `Self::OPS`.
#[pin_data(PinnedDrop)]
pub(crate) struct Notifier<T: Watcher> {
    /// Its lock also orders the sequence number in `raw`.
    #[pin]
    watcher: SpinLock<Option<Arc<T>>>,
    #[pin]
    raw: Opaque<bindings::mmu_interval_notifier>,
}

// SAFETY: The notifier holds the mm, and any thread may remove it.
unsafe impl<T: Watcher> Send for Notifier<T> {}
// SAFETY: The methods use the C functions as they are meant to be used concurrently.
unsafe impl<T: Watcher> Sync for Notifier<T> {}

/// Whether a mapping is only being split or merged. Linux then announces that it clears the huge page
/// around the cut, although that stays with the mapping.
///
/// In a driver's mapping, only `vma_prepare` holds both `mmap_lock` and the file's `i_mmap_rwsem` for
/// writing across such an announcement. A driver's zap holds the second for reading, or not at all. Linux 6.1 announces a
/// split before it takes that lock, and there it counts as a zap.
///
/// # Safety
///
/// The current task is announcing `range`.
unsafe fn is_split(range: *const bindings::mmu_notifier_range) -> bool {
    const GIANT_PAGE_SIZE: u64 = HUGE_PAGE_SIZE * (HUGE_PAGE_SIZE / PAGE_SIZE);
    // SAFETY: By the caller's promise. The mapping is looked up only under `mmap_lock`, and holds its
    // file.
    unsafe {
        let (mm, start) = ((*range).mm, (*range).start as u64);
        let size = ((*range).end as u64).abs_diff(start);
        if ![HUGE_PAGE_SIZE, GIANT_PAGE_SIZE].contains(&size)
            || start.checked_rem(size) != Some(0)
            || !shim::shim_is_writer_of(shim::shim_mmap_lock(mm))
        {
            return false;
        }
        let vma = shim::shim_find_vma(mm, start);
        !vma.is_null()
            && !(*vma).vm_file.is_null()
            && shim::shim_is_writer_of(shim::shim_mappings_lock((*vma).vm_file))
    }
}

/// The moment before the page tables were read.
pub(crate) struct Sequence(c_ulong);

impl<T: Watcher> Notifier<T> {
    #[allow(clippy::needless_update, reason = "some kernels have more fields")]
    const OPS: &'static bindings::mmu_interval_notifier_ops =
        &bindings::mmu_interval_notifier_ops {
            invalidate: Some(Self::invalidate),
            ..pin_init::zeroed()
        };

    /// `mmap_lock` must not be held.
    pub(crate) fn new(space: &AddressSpace, range: Extent<UserAddr>) -> Result<Arc<Self>> {
        let (start, length) = (range.start().get() as usize, range.length() as usize);
        let mm = space.as_raw();
        let notifier = try_pin_init!(Self {
            watcher <- new_spinlock!(None, "peermem notifier"),
            // Last, because the callback can run from here on.
            raw <- Opaque::try_ffi_init(|raw| {
                // SAFETY: `raw` is pinned, and the mm has users.
                task::despite_signals(|| to_result(unsafe {
                    bindings::mmu_interval_notifier_insert(raw, mm, start, length, Self::OPS)
                }))
            }),
        });
        Arc::pin_init(notifier, charged())
    }

    /// Waits out changes in progress. `mmap_lock` must not be held.
    pub(crate) fn begin(&self) -> Sequence {
        // SAFETY: By the invariant.
        Sequence(unsafe { bindings::mmu_interval_read_begin(self.raw.get()) })
    }

    /// Reports all later changes to `watcher`, unless there was one since `since`.
    pub(crate) fn arm(&self, since: Sequence, watcher: Option<&Arc<T>>) -> bool {
        let mut slot = self.watcher.lock();
        // SAFETY: By the invariant; the lock is the one that `invalidate` sets the number under.
        let changed = unsafe { shim::shim_interval_read_retry(self.raw.get(), since.0) };
        if !changed && slot.is_none() {
            *slot = watcher.cloned();
        }
        !changed
    }

    /// # Safety
    ///
    /// Called by the memory manager, for a notifier that was inserted with `Self::OPS`.
    unsafe extern "C" fn invalidate(
        raw: *mut bindings::mmu_interval_notifier,
        range: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: `raw` is the field of a `Self`, whose removal waits for this call, and `range`
        // is valid during it.
        let (this, event, may_sleep) = unsafe {
            (
                &*container_of!(Opaque::cast_from(raw), Self, raw),
                (*range).event,
                shim::shim_range_blockable(range),
            )
        };
        let change = match event {
            // It names the whole address space, and takes no page away.
            bindings::mmu_notifier_event_MMU_NOTIFY_SOFT_DIRTY => return true,
            // SAFETY: `range` is the one that is being announced.
            bindings::mmu_notifier_event_MMU_NOTIFY_CLEAR if unsafe { is_split(range) } => {
                return true
            }
            bindings::mmu_notifier_event_MMU_NOTIFY_UNMAP => Change::Unmap,
            bindings::mmu_notifier_event_MMU_NOTIFY_PROTECTION_VMA => Change::Protection,
            bindings::mmu_notifier_event_MMU_NOTIFY_RELEASE => Change::Exit,
            _ => Change::Other,
        };
        let watcher = {
            let slot = this.watcher.lock();
            // SAFETY: This is the callback, and it holds the lock that `arm` checks under.
            unsafe { shim::shim_interval_set_seq(raw, sequence) };
            slot.clone()
        };
        match watcher {
            Some(watcher) if !watcher.is_finished() => {
                if may_sleep {
                    watcher.before(change);
                }
                may_sleep
            }
            _ => true,
        }
    }
}

#[pinned_drop]
impl<T: Watcher> PinnedDrop for Notifier<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the invariant.
        unsafe { bindings::mmu_interval_notifier_remove(self.raw.get()) };
    }
}
