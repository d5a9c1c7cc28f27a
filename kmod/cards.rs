// SPDX-License-Identifier: GPL-2.0

//! The user's own cards, which get the addresses of a region to do DMA to.
//!
//! Nothing can ask such a card to stop. So the IOMMU cuts it off, or else it pins the region. Its
//! `device_lock` is held while an attachment comes or goes, which keeps its driver and its IOMMU domain.

use crate::{
    address::DmaAddr,
    allocation::charged,
    extent::{Extent, Position},
    map::{guard::Duty, Mapper},
    range,
    refusal::{self, Outcome},
    region::{Listener, Region, Subscription},
    source::bar::Permit,
    sys::{
        cut::Cut,
        dma::{self, DeviceName},
        module::ModuleRef,
        pci::{self, Driver},
        sg::Mapped,
    },
};
use core::num::NonZeroU64;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

/// A card, and the id of a region.
type Key = (pci::Address, u64);

struct Card {
    name: DeviceName,
    /// `None` if it pins.
    cut: Option<Arc<Cut>>,
}

impl Listener for Card {
    fn stop(&self) {
        self.cut.iter().for_each(|cut| cut.cut());
    }

    fn pinning_mappings(&self) -> usize {
        self.cut.is_none().into()
    }

    fn device_name(&self) -> DeviceName {
        self.name
    }
}

/// The fields drop in order, and the end of the subscription may free the memory.
struct Attachment {
    mapped: Mapped,
    _subscription: Subscription,
    writable: bool,
    pins: bool,
    _module: ModuleRef,
}

/// What a card is to be told.
pub(crate) struct Grant {
    pub(crate) runs: KVVec<Extent<DmaAddr>>,
    pub(crate) pins: bool,
}

impl Attachment {
    fn new(region: &Arc<Region>, writable: bool, device: &dma::Device) -> Outcome<Self> {
        let missing = |duty: Duty| duty.missing(&region.memory, Some(device));
        let needed = match (region.memory.is_ram(), writable) {
            (false, _) => missing(Duty::Cut),
            (true, false) => missing(Duty::BlockWrites),
            (true, true) => 0,
        };
        if needed != 0 {
            return Err(refusal::CARD_NOT_CONFINED.of(needed));
        }
        let pins = missing(Duty::Cut) != 0;
        let (module, cut) = (ModuleRef::new()?, (!pins).then(Cut::new).transpose()?);
        let card = Card {
            name: device.name(),
            cut: cut.clone(),
        };
        let subscription = Subscription::for_card(region, pins, Arc::new(card, charged())?)?;
        let all = range::bytes(0, region.length)?;
        let mut mapper = Mapper::new(Some(device), writable);
        match &cut {
            Some(cut) => mapper.add_cuttable((&subscription, cut), all),
            None => mapper.add_revocable(&subscription, all),
        }?;
        Ok(Self {
            mapped: mapper.finish()?,
            _subscription: subscription,
            writable,
            pins,
            _module: module,
        })
    }

    fn grant(&self, limit: u64) -> Outcome<Grant> {
        let (mut runs, mut outcome) = (KVVec::new(), Ok(()));
        self.mapped.for_each_run(|run| {
            outcome = outcome.and_then(|()| {
                let run = range::bytes(DmaAddr::new(run.start()), run.length())?;
                dma::check_within(run, limit)?;
                Ok(runs.push(run, charged())?)
            });
        });
        let pins = self.pins;
        outcome.map(|()| Grant { runs, pins })
    }
}

#[pin_data]
pub(crate) struct Cards {
    /// Never held while an attachment is made or dropped.
    #[pin]
    attachments: Mutex<RBTree<Key, Attachment>>,
}

impl Cards {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            attachments <- new_mutex!(RBTree::new(), "peermem cards"),
        })
    }

    /// `limit` is the card's highest address, if the caller knows better than its driver. Nothing
    /// changes unless `tell` succeeds.
    pub(crate) fn attach(
        &self,
        _: Permit,
        (region, writable): (&Arc<Region>, bool),
        card: &pci::Device,
        limit: Option<NonZeroU64>,
        tell: impl FnOnce(Grant) -> Outcome,
    ) -> Outcome {
        let locked = card.lock()?;
        match locked.driver() {
            Driver::None => return Err(refusal::CARD_UNBOUND),
            Driver::ManagesDma => return Err(refusal::CARD_UNDER_VFIO),
            Driver::Ours | Driver::Other => region.check_live()?,
        }
        let device = card.for_dma().ok_or(refusal::NO_DEVICE)?;
        let key = (card.address(), region.id);
        let earlier = self.attachments.lock().get(&key).map(|attached| {
            if attached.writable != writable {
                return Err(refusal::ALREADY_ATTACHED);
            }
            attached.grant(limit.map_or(u64::MAX, NonZeroU64::get))
        });
        if let Some(grant) = earlier {
            tell(grant?)?;
        } else {
            let node = RBTreeNodeReservation::new(charged())?;
            let limit = match (limit, locked.driver()) {
                (Some(limit), _) => limit.get(),
                // The device still has the mask that its last driver set.
                (None, Driver::Ours) => u32::MAX.into(),
                (None, _) => device.address_limit(),
            };
            let attachment =
                locked.with_dma_mask(limit, || Attachment::new(region, writable, &device))?;
            tell(attachment.grant(limit)?)?;
            let node = node.into_node(key, attachment);
            self.attachments.lock().insert(node);
        }
        // The recovery from a PCIe error turns it off again.
        locked.allow_dma();
        Ok(())
    }

    pub(crate) fn detach(&self, card: &pci::Device, id: u64) -> Outcome {
        let locked = card.lock()?;
        let address = card.address();
        let attachment = self.attachments.lock().remove_node(&(address, id));
        let _attachment = attachment.ok_or(refusal::NOT_ATTACHED.of(id))?;
        if locked.driver() == Driver::Ours && self.first_of(address).is_none() {
            card.stop_dma();
        }
        Ok(())
    }

    /// Ends the attachments of a card that is about to lose its driver, which need not stop its DMA.
    pub(crate) fn detach_all(&self, card: &pci::Device) {
        let address = card.address();
        if self.first_of(address).is_some() {
            card.stop_dma();
        }
        while let Some(key) = self.first_of(address) {
            let attachment = self.attachments.lock().remove_node(&key);
            drop(attachment);
        }
    }

    fn first_of(&self, card: pci::Address) -> Option<Key> {
        let attachments = self.attachments.lock();
        let key = *attachments.cursor_lower_bound(&(card, 0))?.current().0;
        (key.0 == card).then_some(key)
    }
}
