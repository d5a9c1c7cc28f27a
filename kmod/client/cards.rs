// SPDX-License-Identifier: GPL-2.0

//! The user's own cards, which get the addresses of a region to do DMA to.
//!
//! Nothing can ask such a card to stop. So the IOMMU cuts it off, or else it pins the region, and its
//! addresses are held back until it is known to have stopped. Its `device_lock` guards its attachments,
//! and keeps its driver and its IOMMU domain.

mod attachment;

pub(crate) use attachment::CardRuns;

use crate::{
    allocation::charged,
    refusal::{self, Outcome},
    region::{Listener, Reason, Region, Registry},
    source::bar::Permit,
    sys::{
        pci::{self, Address, Driver},
        task::Identity,
    },
};
use attachment::Attachment;
use core::num::NonZeroU64;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
};

/// What we know of a card.
#[derive(Default)]
struct Card {
    attachments: KVVec<Attachment>,
    /// Whether a reset of ours has made it forget all addresses but those of its attachments.
    is_clean: bool,
    /// Whether it lost its last driver while it was attached.
    was_left_aimed: bool,
}

impl Card {
    fn live(&mut self) -> impl Iterator<Item = &mut Attachment> {
        self.attachments.iter_mut().filter(|it| !it.is_held_back())
    }

    fn free_held_back(&mut self) {
        self.attachments.retain(|it| !it.is_held_back());
    }

    /// A card may remember addresses from before it was taken, or those that are held back. A reset
    /// must not revoke a region or stop an engine that is in use.
    fn reset_if_in_doubt(&mut self, registry: &Registry, locked: &pci::Locked<'_>) {
        let is_in_doubt = !self.is_clean || !self.attachments.is_empty();
        let has_live_region = || {
            let mut all = registry.after(0).filter(|it| it.check_live().is_ok());
            all.any(|it| it.memory.bar().is_some_and(|bar| bar.device == *locked.pci))
        };
        if is_in_doubt && self.live().next().is_none() && !has_live_region() && locked.reset() {
            self.free_held_back();
            self.is_clean = true;
        }
    }
}

#[derive(Default)]
struct Entry {
    /// Empty while the holder of the card's lock works on it.
    card: Card,
    held_back_bytes: u64,
}

#[pin_data]
pub(crate) struct Cards {
    /// Never held while an attachment is made or dropped.
    #[pin]
    entries: Mutex<RBTree<Address, Entry>>,
}

impl Cards {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            entries <- new_mutex!(RBTree::new(), "peermem cards"),
        })
    }

    /// The caller holds the card's lock. An event that `work` itself causes finds no attachment.
    fn with<T>(&self, address: Address, work: impl FnOnce(&mut Card) -> T) -> T {
        let take = |entry: &mut Entry| core::mem::take(&mut entry.card);
        let taken = self.entries.lock().get_mut(&address).map(take);
        let mut card = taken.unwrap_or_default();
        let result = work(&mut card);
        let held_back = card.attachments.iter().filter(|it| it.is_held_back());
        let held_back_bytes = held_back.fold(0, |sum, it| it.region.length.saturating_add(sum));
        if let Some(entry) = self.entries.lock().get_mut(&address) {
            *entry = Entry {
                card,
                held_back_bytes,
            };
        }
        result
    }

    /// `limit` is the card's highest address, if the caller knows better than its driver. Nothing
    /// changes unless `tell` succeeds.
    pub(crate) fn attach(
        &self,
        _: Permit,
        registry: &Registry,
        wanted @ (region, writable): (&Arc<Region>, bool),
        device: &pci::Device,
        limit: Option<NonZeroU64>,
        tell: impl FnOnce(CardRuns) -> Outcome,
    ) -> Outcome {
        let (locked, address) = (device.lock()?, device.address());
        let usual_limit = match locked.driver() {
            Driver::None => return Err(refusal::CARD_UNBOUND),
            Driver::ManagesDma => return Err(refusal::CARD_UNDER_VFIO),
            // The device still has the mask that its last driver set.
            Driver::Ours => u32::MAX.into(),
            Driver::Other => device.for_dma().ok_or(refusal::NO_DEVICE)?.address_limit(),
        };
        region.check_live()?;
        registry.services.withheld.check_card(address)?;
        if self.entries.lock().get(&address).is_none() {
            let node = RBTreeNode::new(address, Entry::default(), charged())?;
            self.entries.lock().insert(node);
        }
        self.with(address, |card| {
            let earlier = card.live().find(|it| it.region.id == region.id);
            let is_news = earlier.is_none() || region.has_lost(address);
            if let Some(earlier) = earlier {
                if earlier.reach.writable != writable {
                    return Err(refusal::ALREADY_ATTACHED);
                }
                tell(earlier.runs(limit.map_or(u64::MAX, NonZeroU64::get))?)?;
            } else {
                card.attachments.reserve(1, charged())?;
                let limit = limit.map_or(usual_limit, NonZeroU64::get);
                let attachment = Attachment::new(wanted, &locked, limit)?;
                tell(attachment.runs(limit)?)?;
                card.reset_if_in_doubt(registry, &locked);
                let added = card.attachments.push_within_capacity(attachment);
                added.map_err(|_| ENOMEM)?;
            }
            region.forget_loss(address);
            // The recovery from a PCIe error turns it off again.
            locked.allow_dma();
            if is_news {
                region.announce(c"attached", &region.status().name, 0);
            }
            Ok(())
        })
    }

    /// The addresses of a card that is attached to `region`, and not lost.
    pub(crate) fn runs(
        &self,
        region: &Region,
        address: Address,
        limit: Option<NonZeroU64>,
    ) -> Outcome<Option<CardRuns>> {
        // The caller must not get to contend for the lock of just any device.
        let is_listed = |device: &pci::Device| {
            let name = device.for_dma().map(|it| it.name());
            let mut holders = region.holders_after(0, |it| {
                matches!(it.listener, Listener::Card { .. })
                    && it.reach.is_some_and(|reach| Some(reach.device) == name)
            });
            holders.any(|(_, is_the_card)| is_the_card)
        };
        let device = pci::Device::find(address).filter(is_listed);
        let locked = device.as_ref().map(pci::Device::lock).transpose()?;
        let limit = limit.map_or(u64::MAX, NonZeroU64::get);
        let runs = locked.as_ref().and_then(|_| {
            self.with(address, |card| {
                let found = card.live().find(|it| it.region.id == region.id);
                found.map(|it| it.runs(limit))
            })
        });
        region.check_live()?;
        match region.has_lost(address) {
            true => Err(refusal::CARD_LOST),
            false => runs.transpose(),
        }
    }

    /// Ends the attachment to region `id`. If the card `has_stopped`, that also frees what is held back
    /// of this region, or of any if there is no `id`.
    pub(crate) fn detach(
        &self,
        registry: &Registry,
        address: Address,
        id: Option<u64>,
        has_stopped: bool,
    ) -> Outcome {
        let device = pci::Device::find(address);
        let locked = device.as_ref().map(pci::Device::lock).transpose()?;
        let region = id.and_then(|id| registry.get(id));
        let was_lost = region.is_some_and(|region| region.forget_loss(address));
        let Some(locked) = locked else {
            return was_lost.then_some(()).ok_or(refusal::NO_DEVICE);
        };
        let was_attached = self.with(address, |card| {
            let is_meant = |it: &Attachment| match it.is_held_back() {
                true => has_stopped && id.is_none_or(|id| id == it.region.id),
                false => id == Some(it.region.id),
            };
            if !card.attachments.iter().any(is_meant) {
                return false;
            }
            if locked.driver() == Driver::Ours && card.live().all(|it| is_meant(it)) {
                locked.pci.stop_dma();
            }
            card.attachments.retain(|it| {
                let is_own = it.owner.is_none_or(|owner| owner.0 == Identity::current());
                if !is_meant(it) || is_own {
                    return !is_meant(it);
                }
                it.region.report_loss(address, Reason::Requested, None);
                if !has_stopped {
                    it.hold_back();
                }
                !has_stopped
            });
            true
        });
        let not_attached = refusal::NOT_ATTACHED.of(id.unwrap_or(0));
        (was_attached || was_lost).then_some(()).ok_or(not_attached)
    }

    /// Ends the DMA to regions of a card that has been withheld.
    pub(crate) fn withhold(&self, device: &pci::Device) -> Result {
        let (locked, address) = (device.lock()?, device.address());
        self.with(address, |card| {
            // Another driver keeps its own DMA, if the IOMMU can end ours.
            if locked.driver() == Driver::Ours || card.attachments.iter().any(|it| it.pins) {
                device.stop_dma();
            }
            for attachment in card.live() {
                attachment.report_lost(address, Reason::DeviceWithheld);
                attachment.hold_back();
            }
        });
        Ok(())
    }

    /// For a card that forgets its work, and keeps its addresses. The caller holds its lock.
    pub(crate) fn interrupt(&self, device: &pci::Device, reason: Reason) {
        let address = device.address();
        self.with(address, |card| {
            card.live().for_each(|it| it.report_lost(address, reason));
        });
    }

    pub(crate) fn interrupt_all(&self, reason: Reason) {
        let is_known = |device: &pci::Device| self.entries.lock().get(&device.address()).is_some();
        for device in pci::Device::all().filter(is_known) {
            if let Ok(_locked) = device.lock() {
                self.interrupt(&device, reason);
            }
        }
    }

    /// For a card that has been reset. The caller holds its lock.
    pub(crate) fn free_held_back(&self, device: &pci::Device) {
        self.with(device.address(), |card| {
            // That reset may have failed, so the next attachment makes sure.
            card.is_clean &= !card.attachments.iter().any(Attachment::is_held_back);
            card.free_held_back();
        });
    }

    /// Whether a card that we are taking may remember addresses that are free by now. The caller
    /// holds its lock.
    pub(crate) fn was_left_aimed(&self, device: &pci::Device) -> bool {
        self.with(device.address(), |card| {
            core::mem::take(&mut card.was_left_aimed)
        })
    }

    /// For a card that loses its driver, which need not have stopped its DMA. The caller holds its lock.
    pub(crate) fn end_all(&self, device: &pci::Device) {
        let address = device.address();
        self.with(address, |card| {
            card.is_clean = false;
            if !card.attachments.is_empty() {
                device.stop_dma();
                card.was_left_aimed = true;
            }
            for attachment in core::mem::take(&mut card.attachments) {
                attachment.report_lost(address, Reason::DriverUnbound);
            }
        });
    }

    /// The first card from `address` on that has addresses held back, and how many.
    pub(crate) fn held_back_from(&self, address: Address) -> Option<(Address, u64)> {
        let entries = self.entries.lock();
        let mut all = entries.iter().map(|(card, it)| (*card, it.held_back_bytes));
        all.find(|(card, bytes)| *card >= address && *bytes != 0)
    }
}
