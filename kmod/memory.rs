// SPDX-License-Identifier: GPL-2.0

//! A description of physical memory: its extents, and the one kind that they all are.

use crate::{
    extent::{self, Extent, Growth, Placed},
    refusal::{self, Outcome},
    sys::{charged, iomem::Cache, pci, PAGE_SIZE},
    uapi,
};
use kernel::prelude::*;

pub(crate) const MAX_EXTENTS: usize = uapi::PEERMEM_MAX_EXTENTS as usize;

/// A range that user space named.
pub(crate) fn bytes(start: u64, length: u64) -> Outcome<Extent> {
    if length == 0 {
        return Err(refusal::ZERO_LENGTH);
    }
    Extent::new(start, length).ok_or(refusal::OVERFLOW.of(length).against(start))
}

/// A range that user space named, and that must be whole pages: a grant is never widened.
pub(crate) fn whole_pages(start: u64, length: u64) -> Outcome<Extent> {
    let range = bytes(start, length)?;
    match [start, length].into_iter().find(|n| n % PAGE_SIZE != 0) {
        Some(unaligned) => Err(refusal::UNALIGNED.of(unaligned).against(PAGE_SIZE)),
        None => Ok(range),
    }
}

/// The pages that a range touches.
pub(crate) fn touched_pages(start: u64, length: u64) -> Outcome<Extent> {
    let pages = bytes(start, length)?.rounded_out(PAGE_SIZE);
    pages.ok_or(refusal::OVERFLOW.of(length).against(start))
}

pub(crate) fn check_room_for_extent(count: usize) -> Outcome {
    if count >= MAX_EXTENTS {
        let refusal = refusal::TOO_MANY_EXTENTS.of(count.saturating_add(1) as u64);
        return Err(refusal.against(MAX_EXTENTS as u64));
    }
    Ok(())
}

/// Extents laid end to end. Adjacent ones are merged.
#[derive(Default)]
pub(crate) struct ExtentList(KVVec<Placed>);

impl ExtentList {
    pub(crate) fn with_capacity(count: usize) -> Outcome<Self> {
        Ok(Self(KVVec::with_capacity(count, charged())?))
    }

    pub(crate) fn push(&mut self, start: u64, length: u64) -> Outcome {
        match extent::grow(&mut self.0, bytes(start, length)?) {
            None => Err(refusal::OVERFLOW.of(length).against(self.length())),
            Some(Growth::Merged) => Ok(()),
            Some(Growth::Push(placed)) => {
                check_room_for_extent(self.count())?;
                Ok(self.0.push(placed, charged())?)
            }
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn length(&self) -> u64 {
        extent::total_length(&self.0)
    }

    pub(crate) fn slice(&self, offsets: Extent) -> impl Iterator<Item = Extent> + '_ {
        extent::slice(&self.0, offsets)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Extent> + '_ {
        let all = Extent::new(0, self.length());
        all.into_iter().flat_map(|all| self.slice(all))
    }

    /// The address of `length` bytes at `offset`, if they exist and are contiguous.
    pub(crate) fn contiguous(&self, offset: u64, length: u64) -> Option<u64> {
        let first = self.slice(Extent::new(offset, length)?).next()?;
        (first.length() == length).then(|| first.start())
    }
}

/// A memory BAR, where it was when we looked.
#[derive(Clone)]
pub(crate) struct Bar {
    pub(crate) device: pci::Device,
    pub(crate) index: u8,
    pub(crate) span: Extent,
    pub(crate) prefetchable: bool,
    pub(crate) owned: bool,
}

impl Bar {
    pub(crate) fn of(device: &pci::Device, index: u8) -> Outcome<Self> {
        match device.resource(index) {
            pci::Resource::Absent => Err(refusal::NO_BAR.of(index)),
            pci::Resource::Ports => Err(refusal::IO_BAR.of(index)),
            pci::Resource::Memory {
                start,
                length,
                prefetchable,
            } => Ok(Self {
                device: device.clone(),
                index,
                span: Extent::new(start, length).ok_or(refusal::NO_BAR.of(index))?,
                prefetchable,
                owned: device.is_owned(),
            }),
        }
    }

    /// Nothing announces a resize or that decoding was turned off, so each new use looks again.
    pub(crate) fn check_still_there(&self) -> Outcome {
        if !Self::of(&self.device, self.index).is_ok_and(|now| now.span == self.span) {
            return Err(refusal::BAR_MOVED.of(self.index));
        }
        if !self.device.decodes_memory() {
            return Err(refusal::DEVICE_OFF);
        }
        Ok(())
    }
}

pub(crate) enum Kind {
    Ram,
    Bar(Bar),
    /// Set aside by firmware or `memmap=`: no pages, and no device.
    Reserved,
}

pub(crate) struct Memory {
    pub(crate) kind: Kind,
    pub(crate) cache: Cache,
    pub(crate) extents: ExtentList,
}

impl Memory {
    pub(crate) fn ram(extents: ExtentList) -> Self {
        Self {
            kind: Kind::Ram,
            cache: Cache::WriteBack,
            extents,
        }
    }

    pub(crate) fn is_ram(&self) -> bool {
        matches!(self.kind, Kind::Ram)
    }

    pub(crate) fn bar(&self) -> Option<&Bar> {
        match &self.kind {
            Kind::Bar(bar) => Some(bar),
            Kind::Ram | Kind::Reserved => None,
        }
    }

    pub(crate) fn check_still_there(&self) -> Outcome {
        self.bar().map_or(Ok(()), Bar::check_still_there)
    }
}
