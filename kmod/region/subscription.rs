// SPDX-License-Identifier: GPL-2.0

//! The tie between a region and one MR, dma-buf or card.

use super::{
    held::Held,
    holders::{Listener, Reach},
    revocable::RevocableMemory,
};
use crate::refusal::{self, Outcome};
use kernel::sync::Arc;

/// Holds a region or an adopted range, which will stop the listener before it gives its memory
/// back. None can be made once the revocation has begun.
pub(crate) struct Subscription {
    held: Held,
    pub(super) listener: Listener,
    key: u64,
}

impl Subscription {
    /// A `reach` that is not known yet can be given later, by [`Self::describe`].
    pub(crate) fn new(held: Held, listener: Listener, reach: Option<Reach>) -> Outcome<Self> {
        // Only our own RAM can be kept.
        if listener.pins() && !held.region()?.memory.is_ram() {
            return Err(refusal::PINNED_BAR);
        }
        let key = held.subscribe(listener.clone(), reach)?;
        Ok(Self {
            held,
            listener,
            key,
        })
    }

    pub(crate) fn held(&self) -> &Held {
        &self.held
    }

    pub(crate) fn describe(&self, reach: Reach) {
        self.held.inner.lock().holders.describe(self.key, reach);
    }

    /// For a card that was detached, and may not have stopped.
    pub(crate) fn hold_back(&self) {
        self.held.inner.lock().holders.hold_back(self.key);
    }

    /// Lets go of the region, for a listener whose device can no longer reach it.
    pub(crate) fn into_mention(mut self) -> Option<Mention> {
        let revocable = self.held.region().ok()?.revocable().clone();
        // No listener has the key zero.
        let key = core::mem::take(&mut self.key);
        Some(Mention { revocable, key })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.held.unsubscribe(self.key);
    }
}

/// Keeps a listener in a region's list, and does not hold the region.
pub(crate) struct Mention {
    revocable: Arc<RevocableMemory>,
    key: u64,
}

impl Drop for Mention {
    fn drop(&mut self) {
        self.revocable.unsubscribe(self.key);
    }
}
