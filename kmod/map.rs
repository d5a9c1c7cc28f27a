// SPDX-License-Identifier: GPL-2.0

//! Turns memory into addresses that one NIC can use. Both routes come through here.

mod coherence;
pub(crate) mod drivers;
pub(crate) mod guard;
mod path;

use crate::{
    counters,
    extent::Extent,
    few::Few,
    memory::{Bar, Kind, Memory},
    range,
    refusal::{self, Outcome},
    region::{Held, Subscription},
    sys::{
        bus::BusAddresses,
        cache::Cache,
        compat,
        cut::Cut,
        dma::{self, DirectMapping},
        frames::Frames,
        iova::IovaMapping,
        linear::LinearView,
        sg::{Mapped, Piece},
        task,
        view::KernelView,
    },
};
use kernel::sync::Arc;
use path::Path;

/// Collects mappings piece by piece. Dropping it takes back all that was mapped so far.
pub(crate) struct Mapper<'a> {
    /// `None` for a software NIC, which copies with the CPU.
    device: Option<&'a dma::Device>,
    /// For the pieces that are added from now on.
    pub(crate) writable: bool,
    /// What a run of I/O addresses starts at a multiple of, if the memory does.
    pub(crate) alignment: u64,
    needs_iommu: bool,
    pieces: Few<Piece>,
}

impl<'a> Mapper<'a> {
    pub(crate) fn new(device: Option<&'a dma::Device>, writable: bool) -> Self {
        Self {
            device,
            writable,
            alignment: 0,
            needs_iommu: false,
            pieces: Few::new(),
        }
    }

    /// For a caller that has found the IOMMU to be on the way, and relies on it. `trust_p2p` can
    /// change the way at any time.
    pub(crate) fn insist_on_iommu(&mut self) {
        self.needs_iommu = true;
    }

    /// The BAR of `memory`, if `device` is to reach it by bus addresses.
    fn bar_within_switch<'m>(
        &self,
        memory: &'m Memory,
        device: &dma::Device,
    ) -> Outcome<Option<&'m Bar>> {
        let Some(bar) = memory.bar() else {
            return Ok(None);
        };
        match path::choose(&bar.device, device)? {
            Path::HostBridge => Ok(None),
            Path::Switch if self.needs_iommu => Err(refusal::TOPOLOGY),
            Path::Switch => Ok(Some(bar)),
        }
    }

    /// Adds a part of a region or an adopted range. The subscription's listener ends the mapping.
    pub(crate) fn add_revocable(
        &mut self,
        subscription: &Subscription,
        offsets: Extent,
    ) -> Outcome {
        let held = subscription.held();
        held.check_usable()?;
        let Some(device) = self.device else {
            return self.push(Piece::Kernel(held.kernel_view()?, offsets));
        };
        let needs_handover = coherence::admit(&held.memory, device)?;
        let frames = held.frames_for(offsets)?;
        match self.bar_within_switch(&held.memory, device)? {
            Some(bar) => {
                let bar = (&bar.device, bar.index);
                self.push(Piece::Bus(BusAddresses::new(
                    device, bar, &frames, offsets,
                )?))
            }
            None => self.add_for_device(device, &frames, offsets),
        }?;
        hand_over_if(needs_handover, held, offsets)
    }

    /// Adds the memory of a pinned export whose revocation has begun.
    pub(crate) fn add_kept(&mut self, held: &Held, view: &LinearView) -> Outcome {
        let device = self.device.ok_or(refusal::NO_DEVICE)?;
        coherence::admit(&held.memory, device)?;
        self.add_for_device(device, &view.frames()?, view.offsets)
    }

    /// As [`Self::add_revocable`], where the listener is `cut`. It fails unless the IOMMU is on the
    /// way.
    pub(crate) fn add_cuttable(
        &mut self,
        (subscription, cut): (&Subscription, &Arc<Cut>),
        offsets: Extent,
    ) -> Outcome {
        let held = subscription.held();
        held.check_usable()?;
        let unguarded = refusal::DMA_MAP.of(offsets.length());
        let device = self.device.ok_or(unguarded)?;
        self.insist_on_iommu();
        self.bar_within_switch(&held.memory, device)?;
        let needs_handover = coherence::admit(&held.memory, device)?;
        let mapping = IovaMapping::new(
            device,
            &held.frames_for(offsets)?,
            offsets,
            self.writable,
            self.alignment,
        )?;
        let cuttable = Cut::arm(cut, mapping);
        held.check_live()?;
        self.push(Piece::Cuttable(cuttable.ok_or(unguarded)?))?;
        hand_over_if(needs_handover, held, offsets)
    }

    /// Adds a process's own pages, which are never taken back.
    pub(crate) fn add_pinned(&mut self, pages: &Frames, offsets: Extent) -> Outcome {
        match self.device {
            Some(device) => {
                coherence::admit(&Memory::new(Kind::Ram, Cache::WriteBack), device)?;
                self.add_for_device(device, pages, offsets)
            }
            None => {
                let view = KernelView::direct(pages, Cache::WriteBack)
                    .ok_or(refusal::DMA_MAP.of(offsets.length()))?;
                self.push(Piece::Kernel(view, offsets))
            }
        }
    }

    fn add_for_device(
        &mut self,
        device: &dma::Device,
        frames: &Frames,
        offsets: Extent,
    ) -> Outcome {
        self.push(if compat::HAS_IOVA_RUNS && device.is_translated() {
            Piece::Iova(IovaMapping::new(
                device,
                frames,
                offsets,
                self.writable,
                self.alignment,
            )?)
        } else {
            Piece::Direct(DirectMapping::new(device, frames, offsets, self.writable)?)
        })
    }

    fn push(&mut self, piece: Piece) -> Outcome {
        if self.pieces.len() % 1024 == 1023 {
            task::pause_point()?;
        }
        range::check_extent_count(self.pieces.len().saturating_add(1))?;
        Ok(self.pieces.push(piece)?)
    }

    pub(crate) fn finish(self) -> Outcome<Mapped> {
        let mapped = Mapped::new(self.pieces)?;
        counters::TOTAL_REGISTRATIONS.bump();
        Ok(mapped)
    }
}

fn hand_over_if(is_needed: bool, held: &Held, offsets: Extent) -> Outcome {
    match is_needed {
        true => held.region()?.hand_over_to_new_device(offsets),
        false => Ok(()),
    }
}
