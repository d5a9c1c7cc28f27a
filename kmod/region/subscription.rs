// SPDX-License-Identifier: GPL-2.0

//! The tie between a region and one MR, dma-buf or card.

use super::{
    adopted::Adopted,
    core::{Core, Listener},
    held::Held,
    owned::Region,
    status::Usage,
};
use crate::refusal::{self, Outcome};
use kernel::sync::Arc;

/// Holds a region or an adopted range, which will stop the listener before it gives its memory
/// back. None can be made once the revocation has begun.
pub(crate) struct Subscription {
    held: Held,
    key: u64,
}

impl Subscription {
    pub(crate) fn for_mr(held: Held, listener: Arc<dyn Listener>) -> Outcome<Self> {
        Self::new(held, Usage::Mr, listener)
    }

    /// A `pinned` dma-buf keeps the memory until it is released. Only our own RAM can be kept.
    pub(crate) fn for_dmabuf(
        held: Held,
        pinned: bool,
        listener: Arc<dyn Listener>,
    ) -> Outcome<Self> {
        let usage = match pinned {
            false => Usage::DmaBuf,
            true if held.region()?.memory.is_ram() => Usage::PinnedDmaBuf,
            true => return Err(refusal::PINNED_BAR),
        };
        Self::new(held, usage, listener)
    }

    pub(crate) fn for_importer(held: Held, listener: Arc<dyn Listener>) -> Outcome<Self> {
        Self::new(held, Usage::Importer, listener)
    }

    /// A card that `pins` keeps the memory until it is detached. Only RAM can be kept.
    pub(crate) fn for_card(
        region: &Arc<Region>,
        pins: bool,
        listener: Arc<dyn Listener>,
    ) -> Outcome<Self> {
        if pins && !region.memory.is_ram() {
            return Err(refusal::PINNED_BAR);
        }
        Self::new(Held::Region(region.clone()), Usage::Card { pins }, listener)
    }

    /// For one mapping of a dma-buf, which `listener` ends in the IOMMU.
    pub(crate) fn for_cut(held: Held, listener: Arc<dyn Listener>) -> Outcome<Self> {
        Self::new(held, Usage::Cut, listener)
    }

    /// For one mapping of a dma-buf, whose importer `listener` tells later. No revocation ends before
    /// this is dropped.
    pub(crate) fn for_lingering(
        adopted: &Arc<Adopted>,
        listener: Arc<dyn Listener>,
    ) -> Outcome<Self> {
        Self::new(Held::Adopted(adopted.clone()), Usage::Lingering, listener)
    }

    fn new(held: Held, usage: Usage, listener: Arc<dyn Listener>) -> Outcome<Self> {
        let key = held.subscribe(usage, listener)?;
        Ok(Self { held, key })
    }

    /// For a card that was detached, and may not have stopped.
    pub(crate) fn hold_back(&self, pins: bool) {
        self.held.change_usage(self.key, Usage::HeldBack { pins });
    }

    /// Lets go of the region, for a listener whose device can no longer reach it.
    pub(crate) fn into_mention(mut self) -> Option<Mention> {
        let core = self.held.region().ok()?.core().clone();
        // No listener has the key zero.
        let key = core::mem::take(&mut self.key);
        Some(Mention { core, key })
    }

    pub(crate) fn held(&self) -> &Held {
        &self.held
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.held.unsubscribe(self.key);
    }
}

/// Keeps a listener in a region's list, and does not hold the region.
pub(crate) struct Mention {
    core: Arc<Core>,
    key: u64,
}

impl Drop for Mention {
    fn drop(&mut self) {
        self.core.unsubscribe(self.key);
    }
}
