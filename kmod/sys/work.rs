// SPDX-License-Identifier: GPL-2.0

//! A job that runs later, for callers that hold locks which the job needs.

use super::shim;
use kernel::{
    bindings,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        rcu,
    },
    types::Opaque,
};

pub(crate) trait Job: 'static {
    fn run();
}

/// # Invariants
///
/// `raw` is initialised while `is_open` is set, and for an RCU grace period after that.
pub(crate) struct Work {
    raw: Opaque<bindings::work_struct>,
    was_started: Atomic<bool>,
    is_open: Atomic<bool>,
}

// SAFETY: `was_started` admits one writer, and the workqueue does its own locking.
unsafe impl Sync for Work {}

impl Work {
    pub(crate) const fn new() -> Self {
        Self {
            raw: Opaque::zeroed(),
            was_started: Atomic::new(false),
            is_open: Atomic::new(false),
        }
    }

    /// Makes [`Self::queue`] run `J`, until the result is dropped.
    pub(crate) fn start<J: Job>(&'static self) -> Result<Started> {
        extern "C" fn run<J: Job>(_: *mut bindings::work_struct) {
            J::run();
        }
        self.was_started
            .cmpxchg(false, true, Full)
            .map_err(|_| EBUSY)?;
        // SAFETY: The flag makes us the only user of the static.
        unsafe { shim::shim_init_static_work(self.raw.get(), Some(run::<J>)) };
        self.is_open.store(true, Release);
        Ok(Started(self))
    }

    /// The job will start at least once after this call. It neither sleeps nor allocates.
    pub(crate) fn queue(&self) {
        let _rcu = rcu::read_lock();
        if self.is_open.load(Acquire) {
            // SAFETY: By the invariant.
            unsafe { shim::shim_queue_long_work(self.raw.get()) };
        }
    }
}

/// Dropping it waits for the job.
pub(crate) struct Started(&'static Work);

impl Drop for Started {
    fn drop(&mut self) {
        self.0.is_open.store(false, Release);
        // SAFETY: `start` initialised the work, and after the grace period nobody queues it.
        unsafe {
            bindings::synchronize_rcu();
            shim::shim_cancel_work(self.0.raw.get());
        }
    }
}
