// SPDX-License-Identifier: GPL-2.0

//! Turns memory into addresses that one NIC can use. Both routes come through here.

use crate::{
    allocation::charged,
    counters,
    extent::{Extent, Position},
    range,
    refusal::{self, Outcome},
    region::Subscription,
    sys::{
        dma::{self, DirectMapping, IovaMapping},
        frames::{Frames, Span},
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
        if held
            .memory
            .bar()
            .is_some_and(|bar| !bar.device.is_reachable_from(device))
        {
            return Err(refusal::TOPOLOGY);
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
        if device.is_translated() {
            let mapping = IovaMapping::new(device, frames, offsets, self.writable)?;
            return self.push(Piece::Iova(mapping));
        }
        frames
            .spans(offsets)
            .try_for_each(|span| self.add_direct(device, span))
    }

    fn add_direct(&mut self, device: &dma::Device, span: Span<'_>) -> Outcome {
        let (last, limit) = (
            span.extent().end().get().saturating_sub(1),
            device.address_limit(),
        );
        if last > limit {
            let bits = |address: u64| u64::BITS.saturating_sub(address.leading_zeros());
            return Err(refusal::DMA_MASK.of(bits(last)).against(bits(limit)));
        }
        let mapping = DirectMapping::new(device, span, self.writable)
            .ok_or(refusal::DMA_MAP.of(span.extent().length()))?;
        self.push(Piece::Direct(mapping))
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
