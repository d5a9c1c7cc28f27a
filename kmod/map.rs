// SPDX-License-Identifier: GPL-2.0

//! Turns memory into addresses that one NIC can use. Both routes come through here.

mod path;

use crate::{
    allocation::charged,
    counters,
    extent::Extent,
    range,
    refusal::{self, Outcome},
    region::Subscription,
    sys::{
        compat,
        dma::{self, DirectMapping, IovaMapping},
        frames::Frames,
        sg::{Mapped, Piece},
        task,
        view::KernelView,
    },
};
use kernel::prelude::*;

/// Collects mappings piece by piece. Dropping it takes back all that was mapped so far.
pub(crate) struct Mapper<'a> {
    /// `None` for a software NIC, which copies with the CPU.
    device: Option<&'a dma::Device>,
    writable: bool,
    pieces: KVVec<Piece>,
}

impl<'a> Mapper<'a> {
    pub(crate) fn new(device: Option<&'a dma::Device>, writable: bool) -> Self {
        Self {
            device,
            writable,
            pieces: KVVec::new(),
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
        if let Some(bar) = held.memory.bar() {
            path::check(&bar.device, device)?;
        }
        self.add_for_device(device, &held.frames()?, offsets)
    }

    /// Adds a process's own pages, which are never taken back.
    pub(crate) fn add_pinned(&mut self, pages: &Frames, offsets: Extent) -> Outcome {
        match self.device {
            Some(device) => self.add_for_device(device, pages, offsets),
            None => {
                let view =
                    KernelView::of_ram(pages).ok_or(refusal::DMA_MAP.of(offsets.length()))?;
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
            Piece::Iova(IovaMapping::new(device, frames, offsets, self.writable)?)
        } else {
            Piece::Direct(DirectMapping::new(device, frames, offsets, self.writable)?)
        })
    }

    fn push(&mut self, piece: Piece) -> Outcome {
        if self.pieces.len() % 1024 == 1023 {
            task::pause_point()?;
        }
        range::check_extent_count(self.pieces.len().saturating_add(1))?;
        Ok(self.pieces.push(piece, charged())?)
    }

    pub(crate) fn finish(self) -> Outcome<Mapped> {
        let mapped = Mapped::new(self.pieces)?;
        counters::TOTAL_REGISTRATIONS.bump();
        Ok(mapped)
    }
}
