// SPDX-License-Identifier: GPL-2.0

//! The only code that maps memory for a device.

use super::{holders::Listener, subscription::Subscription};
use crate::{
    admit::{Plan, Stop, Via},
    counters,
    extent::Extent,
    few::Few,
    memory::Bar,
    range,
    refusal::{self, Outcome},
    sys::{
        dma::{
            self,
            bus::BusAddresses,
            cut::Cut,
            direct::DirectMapping,
            iova::IovaMapping,
            sg::{Mapped, Piece},
        },
        memory::{cache::Cache, frames::Frames, pages::ProcessPages, view::KernelView},
        task,
    },
};
use kernel::prelude::*;

/// Some memory, mapped for one device as a [`Plan`] says. The fields drop in order.
pub(crate) struct Grant {
    piece: Piece,
    own: Ending,
}

/// Holds the memory for a mapping that has a listener to itself. It must outlive that mapping.
pub(crate) struct Ending(Option<Subscription>);

impl Ending {
    /// Has the IOMMU block the addresses, which stay reserved, and lets go of the memory.
    pub(crate) fn cut_now(&mut self) {
        let is_cut = |own: &mut Subscription| matches!(own.listener, Listener::Cut(_));
        self.0.take_if(is_cut).inspect(|own| own.listener.stop());
    }
}

/// Whom the addresses are for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    /// `None` for [`Via::Cpu`].
    pub(crate) device: Option<&'a dma::Device>,
    /// What a run of I/O addresses starts at a multiple of, if the memory does.
    pub(crate) alignment: u64,
}

impl<'a> From<Option<&'a dma::Device>> for Target<'a> {
    fn from(device: Option<&'a dma::Device>) -> Self {
        let alignment = 0;
        Self { device, alignment }
    }
}

impl Grant {
    /// It fails unless `subscription`, or one that it makes, ends the mapping as the plan says. The
    /// caller keeps `subscription` for as long as the device has the addresses.
    pub(crate) fn new(
        subscription: &Subscription,
        offsets: Extent,
        target: Target<'_>,
        plan: Plan,
    ) -> Outcome<Self> {
        let (held, listener) = (subscription.held(), &subscription.listener);
        let own = match (plan.stop, listener) {
            (Stop::Driver, _) if listener.stops_its_driver() => None,
            (Stop::Never, _) if listener.pins() => None,
            (Stop::DriverLater, Listener::AdoptedDmaBuf(invalidator)) => {
                Some(Listener::Lingering(invalidator.clone()))
            }
            (Stop::Iommu { .. }, _) => Some(Listener::Cut(Cut::new()?)),
            _ => return Err(EINVAL.into()),
        };
        let own = own.map(|own| Subscription::new(held.clone(), own, None));
        let own = Ending(own.transpose()?);
        if plan.via == Via::Cpu {
            let piece = Piece::Kernel(held.kernel_view()?, offsets);
            return Ok(Self { piece, own });
        }
        let frames = match plan.stop {
            Stop::Never => held.pinned_frames().ok_or(EINVAL)?,
            _ => held.frames()?,
        };
        let laps = frames.reaching_to(offsets.end())?;
        let mut piece = map(&laps, held.memory.bar(), offsets, target, plan)?;
        if let Some(Listener::Cut(cut)) = own.0.as_ref().map(|own| &own.listener) {
            let Piece::Iova(mapping) = piece else {
                return Err(EINVAL.into());
            };
            let cuttable = Cut::arm(cut, mapping);
            held.check_live()?;
            piece = Piece::Cuttable(cuttable.ok_or(EINVAL)?);
        }
        let grant = Self { piece, own };
        if plan.needs_sync {
            held.region()?.sync_for_new_device(&frames, offsets)?;
        }
        Ok(grant)
    }

    /// For a process's own pages, which are never taken back.
    pub(crate) fn of_pages(
        pages: &ProcessPages,
        offsets: Extent,
        target: Target<'_>,
        plan: Plan,
    ) -> Outcome<Self> {
        let piece = map(pages.frames(), None, offsets, target, plan)?;
        let own = Ending(None);
        Ok(Self { piece, own })
    }

    pub(crate) fn into_table(self) -> Outcome<(Mapped, Ending)> {
        let mut table = Table::new();
        table.pieces.push(self.piece)?;
        Ok((table.finish()?, self.own))
    }
}

fn map(
    frames: &Frames,
    bar: Option<&Bar>,
    offsets: Extent,
    Target { device, alignment }: Target<'_>,
    Plan { via, writable, .. }: Plan,
) -> Outcome<Piece> {
    Ok(match (via, device, bar) {
        (Via::Cpu, ..) => {
            let view = KernelView::direct(frames, Cache::WriteBack);
            Piece::Kernel(view.ok_or(refusal::DMA_MAP.of(offsets.length()))?, offsets)
        }
        (Via::DmaApi, Some(device), _) => {
            Piece::Direct(DirectMapping::new(device, frames, offsets, writable)?)
        }
        (Via::IovaRun, Some(device), _) => Piece::Iova(IovaMapping::new(
            device, frames, offsets, writable, alignment,
        )?),
        (Via::Bus, Some(device), Some(bar)) => {
            let bar = (&bar.device, bar.index);
            Piece::Bus(BusAddresses::new(device, bar, frames, offsets)?)
        }
        _ => return Err(EINVAL.into()),
    })
}

/// Collects the grants of one MR. Dropping it takes back all that was mapped so far.
pub(crate) struct Table {
    pieces: Few<Piece>,
}

impl Table {
    pub(crate) fn new() -> Self {
        Self { pieces: Few::new() }
    }

    /// The table may end in an MMU notifier, so it takes no grant that holds memory itself.
    pub(crate) fn push(&mut self, grant: Grant) -> Outcome {
        if grant.own.0.is_some() {
            return Err(EINVAL.into());
        }
        if self.pieces.len() % 1024 == 1023 {
            task::pause_point()?;
        }
        range::check_extent_count(self.pieces.len().saturating_add(1))?;
        Ok(self.pieces.push(grant.piece)?)
    }

    pub(crate) fn finish(self) -> Outcome<Mapped> {
        let mapped = Mapped::new(self.pieces)?;
        counters::TOTAL_REGISTRATIONS.bump();
        Ok(mapped)
    }
}
