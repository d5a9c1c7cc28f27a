// SPDX-License-Identifier: GPL-2.0

//! Making an adopted range of someone else's mapping.

use super::inspect::{check_no_gpu, check_unpinnable, inspect, Inspected};
use crate::{
    address::UserAddr,
    admit::Origin,
    extent::{Extent, Position},
    memory::{Kind, Memory},
    refusal::{self, Outcome},
    region::{Adopted, Charges, Draft, Registry, Source},
    source::bar,
    sys::{
        dma,
        memory::frames::{Frames, Nature},
        mm::{notifier::Notifier, AddressSpace},
        params, task,
    },
};
use kernel::sync::Arc;

/// Faulting pages in can itself count as a change, so one attempt is not enough.
const ATTEMPTS: usize = 8;

/// Whether `ibv_reg_mr` may adopt `memory` for someone who has not opened `/dev/peermem`.
pub(crate) fn check_automatic(registry: &Registry, memory: &Memory, address: UserAddr) -> Outcome {
    registry.services.withheld.check(memory)?;
    match memory.kind {
        Kind::Bar(_) if !params::adopt_bars() => Err(refusal::ADOPT_BARS_OFF.of(address)),
        Kind::Ram | Kind::Reserved if !params::adopt_ram() => {
            Err(refusal::ADOPT_RAM_OFF.of(address))
        }
        _ => Ok(()),
    }
}

/// Holds off binding, unbinding and resets of `device`, for a caller that must not block on them.
///
/// Adoption runs inside `ibv_reg_mr`, and a driver that is being unbound may hold the lock while it
/// waits for that very call, or for its process. So this gives up after about five seconds.
fn hold_still(device: &dma::Device, address: UserAddr) -> Outcome<dma::Locked> {
    for _ in 0..500 {
        if let Some(locked) = device.try_lock() {
            return Ok(locked);
        }
        task::nap(10)?;
    }
    Err(refusal::DEVICE_BUSY.of(address))
}

/// Who wants a range adopted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// One MR on the peer route.
    Mr,
    /// One dma-buf. That of a plain mapping of a BAR outlives the mapping.
    DmaBuf,
    /// Someone who has opened `/dev/peermem`, and so is not subject to [`check_automatic`].
    Handle { writable: bool },
}

/// `range` is whole pages.
pub(crate) fn adopt(
    registry: &Arc<Registry>,
    space: &AddressSpace,
    range: Extent<UserAddr>,
    purpose: Purpose,
) -> Outcome<Arc<Adopted>> {
    let want_write = purpose != Purpose::Handle { writable: false };
    if !matches!(purpose, Purpose::Handle { .. }) {
        check_no_gpu(&space.lock()?, range)?;
    }
    let notifier = Notifier::new(space, range)?;
    for _ in 0..ATTEMPTS {
        let before_reading = notifier.begin();
        let Inspected {
            mut memory,
            extents,
            writable,
            stands_for_bar,
        } = inspect(&space.lock()?, range, want_write)?;
        match purpose {
            Purpose::Handle { .. } => check_unpinnable(&space.lock()?, range)?,
            Purpose::Mr | Purpose::DmaBuf => check_automatic(registry, &memory, range.start())?,
        }
        let origin = match (stands_for_bar, purpose) {
            (false, _) => Origin::DriverMapping,
            (true, Purpose::DmaBuf) => Origin::BarItself,
            (true, _) => Origin::BarMapping,
        };
        // A bind, unbind or reset either comes first, or finds the range in the registry.
        let device = memory.bar().and_then(|bar| bar.device.for_dma());
        let stable = device.map(|it| hold_still(&it, range.start()));
        let _stable = stable.transpose()?;
        if let Kind::Bar(bar) = &mut memory.kind {
            // One may have come since the inspection.
            bar.owned = bar.device.is_owned();
            bar::check_usable(bar, &extents)?;
        }

        let nature = Nature {
            ram: memory.is_ram(),
            writable,
        };
        #[expect(
            unsafe_code,
            reason = "another driver's memory has no owner that we could hold"
        )]
        // SAFETY: A driver showed this process these frames, and `inspect` found out their
        // nature. The driver must unmap them before it reuses them. Nobody maps them unless
        // `Adopted::new` arms the notifier in time, and from then on unmapping waits for a
        // revocation. That stops each mapping, since a grant needs a subscription. Only the
        // frames of a plain BAR mapping are used for longer, and those are never RAM.
        let frames = unsafe { Frames::unowned(extents, nature) }?;
        let draft = Draft {
            source: match memory.kind {
                Kind::Bar(_) => Source::AdoptedBar,
                Kind::Ram => Source::AdoptedRam,
                Kind::Reserved => Source::AdoptedOther,
            },
            start: range.start().get(),
            writable,
            memory,
            frames,
            view: None,
            charges: Charges::default(),
            place: None,
        };
        if let Some(adopted) = Adopted::new(registry, draft, origin, (&notifier, before_reading))? {
            bar::check_not_overtaken(&adopted)?;
            // An unbinding that has missed the range in the registry ends before this lock is free.
            for maker in &adopted.memory.makers {
                let _stable = hold_still(maker, range.start())?;
                if !maker.is_bound() {
                    return Err(refusal::ORPHAN_MAPPING.of(range.start()));
                }
            }
            return Ok(adopted);
        }
    }
    Err(refusal::MAPPING_CHANGED.of(range.start()))
}
