// SPDX-License-Identifier: GPL-2.0

//! The tie between a region and one MR or dma-buf.

use super::{core::Listener, held::Held, owned::Region, status::Usage};
use crate::refusal::{self, Outcome};
use kernel::sync::Arc;

/// Holds a region or an adopted range, which will stop the listener before it gives its memory
/// back. None can be made once the revocation has begun.
pub(crate) struct Subscription {
    held: Held,
    usage: Usage,
    key: u64,
}

impl Subscription {
    pub(crate) fn for_mr(held: Held, listener: Arc<dyn Listener>) -> Outcome<Self> {
        Self::new(held, Usage::Mr, listener)
    }

    /// A `pinned` dma-buf keeps the memory until it is released. A BAR cannot be kept.
    pub(crate) fn for_dmabuf(
        region: &Arc<Region>,
        pinned: bool,
        listener: Arc<dyn Listener>,
    ) -> Outcome<Self> {
        let usage = match pinned {
            false => Usage::DmaBuf,
            true if region.memory.is_ram() => Usage::PinnedDmaBuf,
            true => return Err(refusal::PINNED_BAR),
        };
        Self::new(Held::Region(region.clone()), usage, listener)
    }

    fn new(held: Held, usage: Usage, listener: Arc<dyn Listener>) -> Outcome<Self> {
        let key = held.subscribe(usage, listener)?;
        Ok(Self { held, usage, key })
    }

    pub(crate) fn held(&self) -> &Held {
        &self.held
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.held.unsubscribe(self.usage, self.key);
    }
}
