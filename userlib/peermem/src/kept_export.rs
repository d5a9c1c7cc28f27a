// SPDX-License-Identifier: MIT OR Apache-2.0

//! The dma-buf of a handle's latest registration, kept for the next.
//!
//! It is revocable and has no importer between two MRs, so it maps and pins nothing, and it closes with
//! the handle.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// So that a process with many regions does not run out of descriptors.
const MOST_IN_PROCESS: usize = 16;

static IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

/// The registrations that a dma-buf can serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Purpose {
    pub first_page: u64,
    pub length: u64,
    /// The address of a verbs context on which the peer route has failed, unless that was not wanted.
    pub instead_of_peer: Option<usize>,
}

#[derive(Debug)]
struct Export(Purpose, OwnedFd);

impl Drop for Export {
    fn drop(&mut self) {
        IN_PROCESS.fetch_sub(1, Relaxed);
    }
}

/// Nobody waits for the lock. A thread that finds it taken, or a child of `fork`, exports anew.
#[derive(Debug, Default)]
pub(crate) struct KeptExport(Mutex<Option<Export>>);

impl KeptExport {
    pub fn import<T>(
        &self,
        purpose: Purpose,
        import: impl FnOnce(BorrowedFd<'_>) -> Option<T>,
    ) -> Option<T> {
        let kept = self.0.try_lock().ok()?;
        import(kept.as_ref().filter(|it| it.0 == purpose)?.1.as_fd())
    }

    pub fn replace(&self, purpose: Purpose, dmabuf: OwnedFd) {
        if let Ok(mut kept) = self.0.try_lock() {
            *kept = None;
            let has_room = IN_PROCESS.fetch_add(1, Relaxed) < MOST_IN_PROCESS;
            *kept = Some(Export(purpose, dmabuf)).filter(|_| has_room);
        }
    }
}
