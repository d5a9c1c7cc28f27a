// SPDX-License-Identifier: GPL-2.0

//! The tie between a region and one MR, dma-buf or card.

use super::{adopted::Adopted, core::Listener, held::Held, owned::Region, status::Usage};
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
        let usage = match pins {
            false => Usage::Card,
            true if region.memory.is_ram() => Usage::PinningCard,
            true => return Err(refusal::PINNED_BAR),
        };
        Self::new(Held::Region(region.clone()), usage, listener)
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
