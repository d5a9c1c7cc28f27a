// SPDX-License-Identifier: GPL-2.0

//! Taking a dma-buf away from its importers.

use super::{shim, task};
use crate::allocation::charged;
use core::ptr;
use kernel::{
    bindings, new_condvar, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, SpinLock},
};

/// What the exporter expects of an importer that it has admitted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// It unmaps when it is told to.
    Revocable,
    /// It keeps its mappings for as long as it likes, and is told nothing.
    Pinning,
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
#[pin_data]
pub(crate) struct Recall {
    #[pin]
    state: SpinLock<RecallState>,
    #[pin]
    unmapped: CondVar,
}

/// # Invariants
///
/// `buffer` is null, or a dma-buf whose `release` has not yet cleared it. The private data of each
/// of its attachments is an [`Attachment`].
struct RecallState {
    buffer: *mut bindings::dma_buf,
    recalled: bool,
    revocable_mappings: usize,
    pinning_mappings: usize,
}

impl RecallState {
    fn count(&mut self, tenure: Tenure, change: isize) {
        let count = match tenure {
            Tenure::Revocable => &mut self.revocable_mappings,
            Tenure::Pinning => &mut self.pinning_mappings,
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
            revocable_mappings: 0,
            pinning_mappings: 0,
        };
        let recall = pin_init!(Self {
            state <- new_spinlock!(state, "peermem recall"),
            unmapped <- new_condvar!("peermem recall unmapped"),
        });
        Arc::pin_init(recall, charged())
    }

    /// Refuses new mappings, and tells each revocable importer to unmap. It waits for no fence.
    pub(crate) fn invalidate(&self) {
        self.state.lock().recalled = true;
        // The lock waits out a `map` in progress.
        self.with_locked_buffer(|buffer| {
            let mut attachment = ptr::null_mut();
            // SAFETY: The lock guards the list, and by the invariant each has its private data.
            unsafe {
                loop {
                    attachment = shim::shim_next_attachment(buffer, attachment);
                    if attachment.is_null() {
                        break;
                    }
                    if Attachment::of(attachment).tenure == Tenure::Revocable {
                        shim::shim_invalidate_attachment(attachment);
                    }
                }
            }
        });
    }

    /// After [`Self::invalidate`]: returns when every revocable importer has unmapped.
    ///
    /// Anyone who holds the dma-buf can add a fence to it. So fences count only while a device
    /// still has a mapping, since they may then stand for its last accesses.
    pub(crate) fn drain(&self) {
        let unmapped = |state: &RecallState| state.revocable_mappings == 0;
        if unmapped(&self.state.lock()) {
            return;
        }
        self.with_locked_buffer(|buffer| {
            // SAFETY: The buffer is held. Its lock keeps further fences from being added.
            unsafe { shim::shim_wait_for_all_fences((*buffer).resv) };
        });
        // Importers need the reservation lock to unmap.
        drop(task::wait_until(&self.state, &self.unmapped, unmapped));
    }

    /// The mappings that no recall can take away.
    pub(crate) fn pinning_mappings(&self) -> usize {
        self.state.lock().pinning_mappings
    }

    /// Runs `work` with a reference to the buffer and under its reservation lock, unless the buffer
    /// is being released, and so has no importers.
    fn with_locked_buffer(&self, work: impl FnOnce(*mut bindings::dma_buf)) {
        let state = self.state.lock();
        let buffer = state.buffer;
        if buffer.is_null() {
            return;
        }
        // SAFETY: By the invariant.
        if !unsafe { shim::shim_dmabuf_try_get(buffer) } {
            return;
        }
        drop(state);
        // SAFETY: We hold a reference.
        unsafe { shim::shim_resv_lock((*buffer).resv) };
        work(buffer);
        // SAFETY: This undoes both. It never releases the buffer, as the last `fput` is deferred.
        unsafe {
            shim::shim_resv_unlock((*buffer).resv);
            bindings::dma_buf_put(buffer);
        }
    }

    /// # Safety
    ///
    /// `buffer` keeps the invariant of `RecallState`.
    pub(super) unsafe fn set_buffer(&self, buffer: *mut bindings::dma_buf) {
        self.state.lock().buffer = buffer;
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
        self.unless_recalled(|state| {
            state.count(attachment.tenure, 1);
            attachment.mappings = attachment.mappings.saturating_add(1);
        })
    }

    pub(super) fn remove_mapping(&self, attachment: &mut Attachment) {
        attachment.mappings = attachment.mappings.saturating_sub(1);
        self.state.lock().count(attachment.tenure, -1);
        self.unmapped.notify_all();
    }

    /// Stops expecting an importer to let go. That is too late once it has been told to.
    pub(super) fn allow_pinning(&self, attachment: &mut Attachment) -> Result {
        self.unless_recalled(|state| {
            state.count(attachment.tenure, attachment.mappings.saturating_neg());
            attachment.tenure = Tenure::Pinning;
            state.count(attachment.tenure, attachment.mappings);
        })
    }
}
