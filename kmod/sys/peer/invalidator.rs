// SPDX-License-Identifier: GPL-2.0

//! Ending one MR of the peer route.
//!
//! OFED's `invalidate` takes a lock of the MR, and calls `dma_unmap` under it. So no lock of ours is
//! held across `invalidate` that a callback takes.

use super::peer_core;
use crate::{
    allocation::charged,
    sys::{dma::sg::Mappings, task},
};
use kernel::{
    new_condvar, new_mutex, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, Mutex, SpinLock},
    task::Pid,
};

/// Kills one MR, at any point in its life.
#[pin_data]
pub(crate) struct MrInvalidator {
    /// An MMU notifier takes this, so nothing may allocate under it. It comes before `state`.
    #[pin]
    mappings: Mutex<Option<Mappings>>,
    #[pin]
    state: SpinLock<State>,
    #[pin]
    idle: CondVar,
}

#[derive(Default)]
struct State {
    is_invalid: bool,
    /// The core's name for the MR, from a successful `dma_map` until it is told or has released it.
    core_context: Option<u64>,
    /// The task that is in the core's `invalidate`.
    caller: Option<Pid>,
}

impl MrInvalidator {
    pub(in crate::sys) fn new() -> Result<Arc<Self>> {
        let invalidator = pin_init!(Self {
            mappings <- new_mutex!(None, "peermem mr mappings"),
            state <- new_spinlock!(State::default(), "peermem mr"),
            idle <- new_condvar!("peermem mr idle"),
        });
        Arc::pin_init(invalidator, charged())
    }

    /// When this returns the NIC has stopped and its mappings have ended, or it will never be given
    /// the addresses.
    pub(crate) fn invalidate(&self) {
        let core_context = {
            let mut state = task::wait_until(&self.state, &self.idle, |it| it.caller.is_none());
            state.is_invalid = true;
            state.caller = state.core_context.map(|_| current!().pid());
            state.core_context.take()
        };
        if let Some(core_context) = core_context {
            // SAFETY: The MR holds the module until it is dropped, which waits for this call.
            unsafe { peer_core::invalidate(core_context) };
            self.state.lock().caller = None;
            self.idle.notify_all();
        }
        // The core may have left that to a deregistration, which is still on its way.
        self.unmap();
    }

    /// Keeps `mappings` until they are to end. It fails if it was invalidated first.
    pub(in crate::sys) fn arm(&self, core_context: u64, mappings: Mappings) -> Result {
        let mut kept = self.mappings.lock();
        let mut state = self.state.lock();
        if state.is_invalid || kept.is_some() {
            return Err(EFAULT);
        }
        state.core_context = Some(core_context);
        *kept = Some(mappings);
        Ok(())
    }

    /// Every caller returns only when the mappings have ended.
    pub(in crate::sys) fn unmap(&self) {
        self.mappings.lock().iter_mut().for_each(Mappings::end);
    }

    /// Whether the core is calling back from the `invalidate` of this very task.
    pub(in crate::sys) fn is_invalidating_here(&self) -> bool {
        self.state.lock().caller == Some(current!().pid())
    }

    /// OFED's `invalidate` reads through a pointer that is cleared once `release` has returned, so this
    /// waits for it.
    pub(in crate::sys) fn disarm(&self) {
        {
            let mut state = task::wait_until(&self.state, &self.idle, |it| it.caller.is_none());
            (state.is_invalid, state.core_context) = (true, None);
        }
        *self.mappings.lock() = None;
    }
}
