// SPDX-License-Identifier: GPL-2.0

//! Taking a dma-buf away from its importers.

use crate::{
    allocation::charged,
    sys::{shim, task},
};
use core::ptr;
use kernel::{
    bindings, container_of, new_condvar, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, SpinLock},
    types::Opaque,
};

/// What the exporter expects of an importer that has attached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ImporterKind {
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
pub(crate) struct Attachment {
    pub(crate) kind: ImporterKind,
    pub(crate) pins: u32,
    mappings: isize,
}

impl Attachment {
    pub(in crate::sys) fn new(kind: ImporterKind) -> Self {
        Self {
            kind,
            pins: 0,
            mappings: 0,
        }
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.mappings != 0
    }

    /// # Safety
    ///
    /// The private data of `raw` is an `Attachment`, and the reservation lock is held for `'a`.
    pub(in crate::sys) unsafe fn of<'a>(raw: *mut bindings::dma_buf_attachment) -> &'a mut Self {
        // SAFETY: By the caller's promise.
        unsafe { &mut *(*raw).priv_.cast() }
    }
}

/// Takes one dma-buf away from its importers, at any point in its life.
///
/// # Invariants
///
/// `work` runs [`Self::run`]. It is queued only while there is a buffer, which holds this invalidator
/// and the module until [`Self::retire`] has returned.
#[pin_data]
pub(crate) struct DmaBufInvalidator {
    #[pin]
    state: SpinLock<State>,
    #[pin]
    unmapped: CondVar,
    #[pin]
    work: Opaque<bindings::work_struct>,
}

// SAFETY: The workqueue does its own locking, and any thread may use the other fields.
unsafe impl Send for DmaBufInvalidator {}
// SAFETY: As above.
unsafe impl Sync for DmaBufInvalidator {}

/// # Invariants
///
/// `buffer` is null, or a dma-buf whose `release` has not yet cleared it. The private data of each
/// of its attachments is an [`Attachment`].
struct State {
    buffer: *mut bindings::dma_buf,
    is_invalid: bool,
    was_queued: bool,
    revocable_mappings: usize,
    pinning_mappings: usize,
}

impl State {
    fn count(&mut self, kind: ImporterKind, change: isize) {
        let count = match kind {
            ImporterKind::Revocable => &mut self.revocable_mappings,
            ImporterKind::Pinning | ImporterKind::Latecomer => &mut self.pinning_mappings,
            ImporterKind::Cut | ImporterKind::Refused(_) => return,
        };
        *count = count.saturating_add_signed(change);
    }
}

// SAFETY: A dma-buf may be used from any thread.
unsafe impl Send for State {}

impl DmaBufInvalidator {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let state = State {
            buffer: ptr::null_mut(),
            is_invalid: false,
            was_queued: false,
            revocable_mappings: 0,
            pinning_mappings: 0,
        };
        let invalidator = pin_init!(Self {
            state <- new_spinlock!(state, "peermem dma-buf"),
            unmapped <- new_condvar!("peermem dma-buf unmapped"),
            // SAFETY: `work` is pinned and writable.
            work <- Opaque::ffi_init(|work| unsafe { shim::shim_init_work(work, Some(Self::run)) }),
        });
        Arc::pin_init(invalidator, charged())
    }

    /// Refuses new mappings, and tells each revocable importer to unmap. It waits for no fence.
    pub(crate) fn invalidate(&self) {
        self.state.lock().is_invalid = true;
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
                    if Attachment::of(attachment).kind == ImporterKind::Revocable {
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
        state.is_invalid = true;
        if state.revocable_mappings != 0 && !state.buffer.is_null() && !state.was_queued {
            state.was_queued = true;
            // SAFETY: The work is initialised, and there is a buffer.
            unsafe { shim::shim_queue_long_work(self.work.get()) };
        }
    }

    /// # Safety
    ///
    /// `work` is the field of an invalidator, and was queued as its invariants say.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: By the caller's promise the invalidator outlives this call.
        let this = unsafe { &*container_of!(Opaque::cast_from(work), Self, work) };
        this.invalidate();
        this.drain();
    }

    /// The mappings that no invalidation can take away.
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
    /// `buffer` keeps the invariant of `State`, holds `self`, and calls [`Self::retire`] when
    /// it is released.
    pub(in crate::sys) unsafe fn set_buffer(&self, buffer: *mut bindings::dma_buf) {
        self.state.lock().buffer = buffer;
    }

    /// Forgets the buffer, and waits for the worker.
    pub(in crate::sys) fn retire(&self) {
        let mut state = self.state.lock();
        state.buffer = ptr::null_mut();
        if state.was_queued {
            drop(state);
            // SAFETY: The work is initialised.
            unsafe { shim::shim_cancel_work(self.work.get()) };
        }
    }

    fn unless_invalid(&self, change: impl FnOnce(&mut State)) -> Result {
        let mut state = self.state.lock();
        if state.is_invalid {
            return Err(ENODEV);
        }
        change(&mut state);
        Ok(())
    }

    pub(in crate::sys) fn check(&self) -> Result {
        self.unless_invalid(|_| ())
    }

    pub(in crate::sys) fn add_mapping(&self, attachment: &mut Attachment) -> Result {
        let mut state = self.state.lock();
        if state.is_invalid && attachment.kind != ImporterKind::Latecomer {
            return Err(ENODEV);
        }
        state.count(attachment.kind, 1);
        attachment.mappings = attachment.mappings.saturating_add(1);
        Ok(())
    }

    pub(in crate::sys) fn remove_mapping(&self, attachment: &mut Attachment) {
        attachment.mappings = attachment.mappings.saturating_sub(1);
        self.state.lock().count(attachment.kind, -1);
        self.unmapped.notify_all();
    }

    /// That is too late once the importers have been told to let go.
    pub(in crate::sys) fn change_kind(
        &self,
        attachment: &mut Attachment,
        kind: ImporterKind,
    ) -> Result {
        self.unless_invalid(|state| {
            state.count(attachment.kind, attachment.mappings.saturating_neg());
            attachment.kind = kind;
            state.count(attachment.kind, attachment.mappings);
        })
    }
}
