// SPDX-License-Identifier: GPL-2.0

//! One region's addresses for one card.

use crate::{
    address::DmaAddr,
    admit::{self, Client, Device, Dma, Stop, Via},
    allocation::charged,
    client::facts,
    extent::{Extent, Position},
    range::{self, PAGE_SIZE},
    refusal::{self, Outcome},
    region::{
        Ending, Grant, Held, Holder, Listener, Mention, Reach, Reason, Region, RevocableMemory,
        Subscription, Target,
    },
    sys::{
        dma::{self, sg::Mapped},
        module::ModuleRef,
        pci,
        task::{self, Identity, Process},
    },
};
use kernel::{prelude::*, sync::Arc};

/// How often a kernel that cannot be asked for aligned addresses is asked again.
const ALIGNMENT_TRIES: usize = 4096;

/// What a card is to be told.
pub(crate) struct CardRuns {
    pub(crate) runs: KVVec<Extent<DmaAddr>>,
    pub(crate) pins: bool,
}

/// The fields drop in order, and the end of the subscription may free the memory.
pub(super) struct Attachment {
    mapped: Mapped,
    ending: Ending,
    /// Only a card that can reach the region holds it.
    subscription: Option<Subscription>,
    mention: Option<Mention>,
    pub(super) region: Arc<RevocableMemory>,
    pub(super) reach: Reach,
    pub(super) pins: bool,
    /// Who has the addresses, and so can stop the card. `None` once they are held back.
    pub(super) owner: Option<(Identity, Process)>,
    _module: ModuleRef,
}

fn alignment_of(region: &RevocableMemory) -> u64 {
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
        let held = Held::Region(region.clone());
        held.check_usable()?;
        let facts = facts::of_device(device, &region.memory, Client::Card);
        let memory = facts::of_held(&held, writable);
        let plan = admit::admit(memory, facts, Client::Card, facts::policy())?;
        let (module, pins) = (ModuleRef::new()?, plan.stop == Stop::Never);
        let is_held_back = false;
        let (all, alignment) = (range::bytes(0, region.length)?, alignment_of(region));
        let reach = Reach::new(all, writable, Some(device));
        let subscription =
            Subscription::new(held, Listener::Card { pins, is_held_back }, Some(reach))?;

        let map = |offsets, alignment| {
            let target = Target {
                device: Some(device),
                alignment,
            };
            Grant::new(&subscription, offsets, target, plan)?.into_table()
        };
        let (mapped, ending) = if matches!(
            facts,
            Device::Dma(Dma {
                translated: true,
                ..
            })
        ) {
            // After a failure under a small mask, the IOMMU's allocator refuses that size under any
            // mask of up to 32 bits, until it gets an address back. This is that address.
            let spare = || map(range::bytes(0, PAGE_SIZE)?, 0);
            let wide = u32::MAX.into();
            let _spare = (limit < wide).then(|| locked.device.with_mask(wide, spare));
            locked.device.with_mask(limit, || match plan.via {
                Via::IovaRun => map(all, alignment),
                _ => first_aligned(alignment, || map(all, 0)),
            })
        } else {
            // A narrower mask would gain nothing, and make the card's own driver bounce.
            let mask = limit.max(device.address_limit());
            locked.device.with_mask(mask, || map(all, 0))
        }?;
        let this = Self {
            mapped,
            ending,
            subscription: Some(subscription),
            mention: None,
            region: region.revocable().clone(),
            reach,
            pins,
            owner: Some((Identity::current(), Process::current())),
            _module: module,
        };
        match is_aligned(&this.mapped, alignment) {
            true => Ok(this),
            false => Err(refusal::BUS_ALIGNMENT.of(alignment)),
        }
    }

    pub(super) fn is_held_back(&self) -> bool {
        self.owner.is_none()
    }

    pub(super) fn runs(&self, limit: u64) -> Outcome<CardRuns> {
        let (mut runs, mut outcome) = (KVVec::new(), Ok(()));
        self.mapped.for_each_run(|run| {
            outcome = outcome.and_then(|()| {
                let run = range::bytes(DmaAddr::new(run.start()), run.length())?;
                dma::check_within(run, limit)?;
                Ok(runs.push(run, charged())?)
            });
        });
        let pins = self.pins;
        outcome.map(|()| CardRuns { runs, pins })
    }

    /// Tells the region's holders that they wait in vain for the card at `address`.
    pub(super) fn report_lost(&self, address: pci::Address, reason: Reason) {
        if let Some((_, process)) = self.owner {
            let note = Holder {
                listener: Listener::LostCard,
                process,
                reach: Some(self.reach),
            };
            self.region.report_loss(address, reason, Some(note));
        }
    }

    /// Sees to it that the addresses lead to nobody else's memory, for a card that may still use them.
    pub(super) fn hold_back(&mut self) {
        self.owner = None;
        self.ending.cut_now();
        self.subscription.iter().for_each(Subscription::hold_back);
        if let Some(subscription) = self.subscription.take_if(|_| !self.pins) {
            self.mention = subscription.into_mention();
        }
    }
}

/// An older kernel aligns I/O addresses only to their size. Those that will not do are kept for a
/// moment, so that it offers others.
fn first_aligned(
    alignment: u64,
    map: impl Fn() -> Outcome<(Mapped, Ending)>,
) -> Outcome<(Mapped, Ending)> {
    let mut misaligned = KVVec::new();
    loop {
        let mapped = map()?;
        if is_aligned(&mapped.0, alignment) || misaligned.len() == ALIGNMENT_TRIES {
            return Ok(mapped);
        }
        misaligned.push(mapped, charged())?;
        task::pause_point()?;
    }
}
