// SPDX-License-Identifier: GPL-2.0

//! Those who must let go of a region before its revocation ends.

use super::Held;
use crate::{refusal::Outcome, sys::charged};
use kernel::{rbtree::RBTreeNodeReservation, sync::Arc};

pub(crate) trait Listener: Send + Sync {
    /// Stops its device, or tells it to stop. It must not wait for anything that a process
    /// controls. It may be called after the subscription was dropped, and by several regions at
    /// once.
    fn stop(&self);

    /// Waits for what [`Self::stop`] only began. Called for dma-bufs, once every listener of the
    /// region has been told.
    fn wait_until_stopped(&self) {}

    /// How many mappings its devices keep although they were told to stop.
    fn pinning_mappings(&self) -> usize {
        0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Usage {
    Mr,
    DmaBuf,
    /// A dma-buf that cannot be taken back, and so keeps a revocation from ending.
    PinnedDmaBuf,
}

/// The subscriptions of a region, stopped or not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Users {
    pub(crate) mrs: u32,
    pub(crate) dmabufs: u32,
    pub(crate) pinned: u32,
}

impl Users {
    fn count(&mut self, usage: Usage, change: i32) {
        let apply = |count: &mut u32| *count = count.saturating_add_signed(change);
        match usage {
            Usage::Mr => apply(&mut self.mrs),
            Usage::DmaBuf => apply(&mut self.dmabufs),
            Usage::PinnedDmaBuf => {
                apply(&mut self.dmabufs);
                apply(&mut self.pinned);
            }
        }
    }
}

/// Holds a region, which will stop the listener before it gives its memory back.
pub(crate) struct Subscription {
    held: Arc<Held>,
    usage: Usage,
    key: u64,
}

impl Subscription {
    /// Fails if the revocation has begun.
    pub(crate) fn new(held: Arc<Held>, usage: Usage, listener: Arc<dyn Listener>) -> Outcome<Self> {
        let node = RBTreeNodeReservation::new(charged())?;
        let mut state = held.state.lock();
        state.check_live()?;
        let key = state.last_listener.wrapping_add(1);
        state.last_listener = key;
        state.listeners.insert(node.into_node(key, listener));
        state.status.users.count(usage, 1);
        drop(state);
        Ok(Self { held, usage, key })
    }

    pub(crate) fn held(&self) -> &Arc<Held> {
        &self.held
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.held.state.lock();
        state.listeners.remove(&self.key);
        state.status.users.count(self.usage, -1);
        drop(state);
        if self.usage == Usage::PinnedDmaBuf {
            self.held.finish_forced_revocation();
        }
    }
}
