// SPDX-License-Identifier: GPL-2.0

//! Taking a dma-buf away from its importers.

use super::{shim, task};
use crate::allocation::charged;
use core::ptr;
use kernel::{
    bindings, container_of, new_condvar, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, SpinLock},
    types::Opaque,
};

/// What the exporter expects of an importer that has attached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// It unmaps when it is told to.
    Revocable,
    /// It keeps its mappings for as long as it likes, and is told nothing.
    Pinning,
    /// As `Pinning`, for a capture driver that has come after a forced revocation.
    Latecomer,
    /// It is told nothing either, but the IOMMU takes its mappings away.
    Cut,
    /// It gets this error instead of a mapping.
    Refused(Error),
}

/// The private data of an attachment. The dma-buf's reservation lock guards it.
pub(super) struct Attachment {
    pub(super) tenure: Tenure,
    pub(super) pins: u32,
    mappings: isize,
}

impl Attachment {
    pub(super) fn new(tenure: Tenure) -> Self {
        Self {
            tenure,
            pins: 0,
            mappings: 0,
        }
    }

    /// # Safety
    ///
    /// The private data of `raw` is an `Attachment`, and the reservation lock is held for `'a`.
    pub(super) unsafe fn of<'a>(raw: *mut bindings::dma_buf_attachment) -> &'a mut Self {
        // SAFETY: By the caller's promise.
        unsafe { &mut *(*raw).priv_.cast() }
    }
}

/// Takes one dma-buf away from its importers, at any point in its life.
///
/// # Invariants
///
/// `work` runs [`Self::run`]. It is queued only while there is a buffer, which holds this recall
/// and the module until [`Self::retire`] has returned.
#[pin_data]
pub(crate) struct Recall {
    #[pin]
    state: SpinLock<RecallState>,
    #[pin]
    unmapped: CondVar,
    #[pin]
    work: Opaque<bindings::work_struct>,
}

// SAFETY: The workqueue does its own locking, and any thread may use the other fields.
unsafe impl Send for Recall {}
// SAFETY: As above.
unsafe impl Sync for Recall {}

/// # Invariants
///
/// `buffer` is null, or a dma-buf whose `release` has not yet cleared it. The private data of each
/// of its attachments is an [`Attachment`].
struct RecallState {
    buffer: *mut bindings::dma_buf,
    recalled: bool,
    was_queued: bool,
    revocable_mappings: usize,
    pinning_mappings: usize,
}

impl RecallState {
    fn count(&mut self, tenure: Tenure, change: isize) {
        let count = match tenure {
            Tenure::Revocable => &mut self.revocable_mappings,
            Tenure::Pinning | Tenure::Latecomer => &mut self.pinning_mappings,
            Tenure::Cut | Tenure::Refused(_) => return,
        };
        *count = count.saturating_add_signed(change);
    }
}

// SAFETY: A dma-buf may be used from any thread.
unsafe impl Send for RecallState {}

impl Recall {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let state = RecallState {
            buffer: ptr::null_mut(),
            recalled: false,
            was_queued: false,
            revocable_mappings: 0,
            pinning_mappings: 0,
        };
        let recall = pin_init!(Self {
            state <- new_spinlock!(state, "peermem recall"),
            unmapped <- new_condvar!("peermem recall unmapped"),
            // SAFETY: `work` is pinned and writable.
            work <- Opaque::ffi_init(|work| unsafe { shim::shim_init_work(work, Some(Self::run)) }),
        });
        Arc::pin_init(recall, charged())
    }

    /// Refuses new mappings, and tells each revocable importer to unmap. It waits for no fence.
    pub(crate) fn invalidate(&self) {
        self.state.lock().recalled = true;
        self.while_mapped(|buffer| {
            let mut attachment = ptr::null_mut();
            // SAFETY: The buffer is held. Its lock guards the list, and by the invariant each
            // attachment has its private data.
            unsafe {
                shim::shim_resv_lock((*buffer).resv);
                loop {
                    attachment = shim::shim_next_attachment(buffer, attachment);
                    if attachment.is_null() {
                        break;
                    }
                    if Attachment::of(attachment).tenure == Tenure::Revocable {
                        shim::shim_invalidate_attachment(attachment);
                    }
                }
                shim::shim_resv_unlock((*buffer).resv);
            }
        });
    }

    /// After [`Self::invalidate`]: returns when every revocable importer has unmapped.
    ///
    /// An importer may need its fences waited for before it lets go. But anyone who holds the
    /// dma-buf can add a fence, so they count only for as long as a mapping remains.
    pub(crate) fn drain(&self) {
        const PATIENCE_JIFFIES: c_ulong = 2;
        // SAFETY: The buffer is held, and waiting needs no lock.
        let wait = |buffer: *mut bindings::dma_buf| unsafe {
            shim::shim_wait_for_all_fences((*buffer).resv, PATIENCE_JIFFIES)
        };
        while self.while_mapped(wait) == Some(0) {}
        drop(task::wait_until(&self.state, &self.unmapped, |state| {
            state.revocable_mappings == 0
        }));
    }

    /// Refuses new mappings, and leaves the rest to a worker. It neither sleeps nor allocates.
    pub(crate) fn invalidate_later(&self) {
        let mut state = self.state.lock();
        state.recalled = true;
        if state.revocable_mappings != 0 && !state.buffer.is_null() && !state.was_queued {
            state.was_queued = true;
            // SAFETY: The work is initialised, and there is a buffer.
            unsafe { shim::shim_queue_long_work(self.work.get()) };
        }
    }

    /// # Safety
    ///
    /// `work` is the field of a recall, and was queued as its invariants say.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: By the caller's promise the recall outlives this call.
        let this = unsafe { &*container_of!(Opaque::cast_from(work), Self, work) };
        this.invalidate();
        this.drain();
    }

    /// The mappings that no recall can take away.
    pub(crate) fn pinning_mappings(&self) -> usize {
        self.state.lock().pinning_mappings
    }

    /// Runs `work` with a reference to the buffer, if a revocable importer has it mapped.
    ///
    /// Only an importer proves that the buffer's file is still there. An `O_PATH` descriptor puts
    /// off the buffer's release, but not the freeing of its file.
    fn while_mapped<T>(&self, work: impl FnOnce(*mut bindings::dma_buf) -> T) -> Option<T> {
        let state = self.state.lock();
        let buffer = state.buffer;
        if state.revocable_mappings == 0 || buffer.is_null() {
            return None;
        }
        // SAFETY: The importer holds the buffer until it has unmapped, which takes our lock.
        unsafe { shim::shim_dmabuf_get(buffer) };
        drop(state);
        let result = work(buffer);
        // SAFETY: This undoes the above. It never releases the buffer: the last `fput` is deferred.
        unsafe { bindings::dma_buf_put(buffer) };
        Some(result)
    }

    /// # Safety
    ///
    /// `buffer` keeps the invariant of `RecallState`, holds `self`, and calls [`Self::retire`] when
    /// it is released.
    pub(super) unsafe fn set_buffer(&self, buffer: *mut bindings::dma_buf) {
        self.state.lock().buffer = buffer;
    }

    /// Forgets the buffer, and waits for the worker.
    pub(super) fn retire(&self) {
        let mut state = self.state.lock();
        state.buffer = ptr::null_mut();
        if state.was_queued {
            drop(state);
            // SAFETY: The work is initialised.
            unsafe { shim::shim_cancel_work(self.work.get()) };
        }
    }

    fn unless_recalled(&self, change: impl FnOnce(&mut RecallState)) -> Result {
        let mut state = self.state.lock();
        if state.recalled {
            return Err(ENODEV);
        }
        change(&mut state);
        Ok(())
    }

    pub(super) fn check(&self) -> Result {
        self.unless_recalled(|_| ())
    }

    pub(super) fn add_mapping(&self, attachment: &mut Attachment) -> Result {
        let mut state = self.state.lock();
        if state.recalled && attachment.tenure != Tenure::Latecomer {
            return Err(ENODEV);
        }
        state.count(attachment.tenure, 1);
        attachment.mappings = attachment.mappings.saturating_add(1);
        Ok(())
    }

    pub(super) fn remove_mapping(&self, attachment: &mut Attachment) {
        attachment.mappings = attachment.mappings.saturating_sub(1);
        self.state.lock().count(attachment.tenure, -1);
        self.unmapped.notify_all();
    }

    /// That is too late once the importers have been told to let go.
    pub(super) fn change_tenure(&self, attachment: &mut Attachment, tenure: Tenure) -> Result {
        self.unless_recalled(|state| {
            state.count(attachment.tenure, attachment.mappings.saturating_neg());
            attachment.tenure = tenure;
            state.count(attachment.tenure, attachment.mappings);
        })
    }
}
