// SPDX-License-Identifier: GPL-2.0

//! One region's addresses for one card.

use crate::{
    address::DmaAddr,
    allocation::charged,
    extent::{Extent, Position},
    map::{guard::Duty, Mapper},
    range::{self, PAGE_SIZE},
    refusal::{self, Outcome},
    region::{Core, Holder, Listener, Mention, Reason, Region, Subscription, Usage},
    sys::{
        cut::Cut,
        dma::{self, DeviceName},
        module::ModuleRef,
        pci,
        sg::Mapped,
        task::{self, Identity, Process},
    },
};
use kernel::{prelude::*, sync::Arc};

/// How often a kernel that cannot be asked for aligned addresses is asked again.
const ALIGNMENT_TRIES: usize = 4096;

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

/// A card in the list of a region that has lost it.
struct Lost(DeviceName);

impl Listener for Lost {
    fn stop(&self) {}

    fn device_name(&self) -> DeviceName {
        self.0
    }
}

/// What a card is to be told.
pub(crate) struct Grant {
    pub(crate) runs: KVVec<Extent<DmaAddr>>,
    pub(crate) pins: bool,
}

/// The fields drop in order, and the end of the subscription may free the memory.
pub(super) struct Attachment {
    mapped: Mapped,
    /// Only a card that can reach the region holds it.
    subscription: Option<Subscription>,
    mention: Option<Mention>,
    pub(super) region: Arc<Core>,
    card: Arc<Card>,
    pub(super) writable: bool,
    /// Who has the addresses, and so can stop the card. `None` once they are held back.
    pub(super) owner: Option<(Identity, Process)>,
    _module: ModuleRef,
}

fn alignment_of(region: &Core) -> u64 {
    let asked = region.place.as_ref().map(|place| place.asked.alignment);
    asked.unwrap_or(0).max(PAGE_SIZE)
}

fn is_aligned(mapped: &Mapped, alignment: u64) -> bool {
    let mut first = None;
    mapped.for_each_run(|run| _ = first.get_or_insert(run.start()));
    first.and_then(|start| start.checked_rem(alignment)) == Some(0)
}

impl Attachment {
    /// `limit` is the card's highest address.
    pub(super) fn new(
        (region, writable): (&Arc<Region>, bool),
        locked: &pci::Locked<'_>,
        limit: u64,
    ) -> Outcome<Self> {
        let device = &locked.pci.for_dma().ok_or(refusal::NO_DEVICE)?;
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
        let name = device.name();
        let card = Arc::new(Card { name, cut }, charged())?;
        let subscription = Subscription::for_card(region, pins, card.clone())?;

        let (all, alignment) = (range::bytes(0, region.length)?, alignment_of(region));
        let map = |offsets, cut: Option<&Arc<Cut>>, alignment| {
            let mut mapper = Mapper::new(Some(device), writable);
            mapper.alignment = alignment;
            match cut {
                Some(cut) => mapper.add_cuttable((&subscription, cut), offsets),
                None => mapper.add_revocable(&subscription, offsets),
            }?;
            mapper.finish()
        };
        let mapped = if device.is_translated() {
            // After a failure under a small mask, the IOMMU's allocator refuses that size under any
            // mask of up to 32 bits, until it gets an address back. This is that address.
            let spare = || map(range::bytes(0, PAGE_SIZE)?, None, 0);
            let wide = u32::MAX.into();
            let _spare = (limit < wide).then(|| locked.device.with_mask(wide, spare));
            let map_all = || map(all, card.cut.as_ref(), alignment);
            locked.device.with_mask(limit, || match pins {
                true => first_aligned(alignment, map_all),
                false => map_all(),
            })
        } else {
            // A narrower mask would gain nothing, and make the card's own driver bounce.
            let mask = limit.max(device.address_limit());
            locked.device.with_mask(mask, || map(all, None, 0))
        }?;
        if !is_aligned(&mapped, alignment) {
            return Err(refusal::BUS_ALIGNMENT.of(alignment));
        }
        Ok(Self {
            mapped,
            subscription: Some(subscription),
            mention: None,
            region: region.core().clone(),
            card,
            writable,
            owner: Some((Identity::current(), Process::current())),
            _module: module,
        })
    }

    pub(super) fn pins(&self) -> bool {
        self.card.cut.is_none()
    }

    pub(super) fn is_held_back(&self) -> bool {
        self.owner.is_none()
    }

    pub(super) fn grant(&self, limit: u64) -> Outcome<Grant> {
        let (mut runs, mut outcome) = (KVVec::new(), Ok(()));
        self.mapped.for_each_run(|run| {
            outcome = outcome.and_then(|()| {
                let run = range::bytes(DmaAddr::new(run.start()), run.length())?;
                dma::check_within(run, limit)?;
                Ok(runs.push(run, charged())?)
            });
        });
        let pins = self.pins();
        outcome.map(|()| Grant { runs, pins })
    }

    /// Tells the region's holders that they wait in vain for the card at `address`.
    pub(super) fn report_lost(&self, address: pci::Address, reason: Reason) {
        if let Some((_, process)) = self.owner {
            let note = Arc::new(Lost(self.card.name), GFP_KERNEL).map(|listener| Holder {
                listener,
                usage: Some(Usage::LostCard),
                process,
            });
            self.region.report_loss(address, reason, note.ok());
        }
    }

    /// Sees to it that the addresses lead to nobody else's memory, for a card that may still use them.
    pub(super) fn hold_back(&mut self) {
        self.owner = None;
        self.card.stop();
        let pins = self.pins();
        self.subscription.iter().for_each(|it| it.hold_back(pins));
        if let Some(subscription) = self.subscription.take_if(|_| !pins) {
            self.mention = subscription.into_mention();
        }
    }
}

/// An older kernel aligns I/O addresses only to their size. Those that will not do are kept for a
/// moment, so that it offers others.
fn first_aligned(alignment: u64, map: impl Fn() -> Outcome<Mapped>) -> Outcome<Mapped> {
    let mut misaligned = KVVec::new();
    loop {
        let mapped = map()?;
        if is_aligned(&mapped, alignment) || misaligned.len() == ALIGNMENT_TRIES {
            return Ok(mapped);
        }
        misaligned.push(mapped, charged())?;
        task::pause_point()?;
    }
}
