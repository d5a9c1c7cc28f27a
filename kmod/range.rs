// SPDX-License-Identifier: GPL-2.0

//! Ranges that come from outside, and lists that a process can make long. Each check says what it
//! refuses.

use crate::{
    allocation::charged,
    extent::{self, Extent, Growth, Placed, Position},
    refusal::{self, Outcome},
    uapi,
};
use kernel::prelude::*;

pub(crate) const PAGE_SIZE: u64 = kernel::page::PAGE_SIZE as u64;
pub(crate) const PAGE_SHIFT: u32 = kernel::page::PAGE_SHIFT as u32;
pub(crate) const MAX_EXTENTS: usize = uapi::PEERMEM_MAX_EXTENTS as usize;

pub(crate) fn bytes<P: Position>(start: P, length: u64) -> Outcome<Extent<P>> {
    if length == 0 {
        return Err(refusal::ZERO_LENGTH);
    }
    Extent::new(start, length).ok_or(refusal::OVERFLOW.of(length).against(start.get()))
}

/// A range that must be whole pages: a grant is never widened.
pub(crate) fn whole_pages<P: Position>(start: P, length: u64) -> Outcome<Extent<P>> {
    let range = bytes(start, length)?;
    match [start.get(), length]
        .into_iter()
        .find(|n| n % PAGE_SIZE != 0)
    {
        Some(unaligned) => Err(refusal::UNALIGNED.of(unaligned).against(PAGE_SIZE)),
        None => Ok(range),
    }
}

/// The pages that a range touches.
pub(crate) fn touched_pages<P: Position>(start: P, length: u64) -> Outcome<Extent<P>> {
    let pages = bytes(start, length)?.rounded_out(PAGE_SIZE);
    pages.ok_or(refusal::OVERFLOW.of(length).against(start.get()))
}

pub(crate) fn check_extent_count(count: usize) -> Outcome {
    if count > MAX_EXTENTS {
        let refusal = refusal::TOO_MANY_EXTENTS.of(MAX_EXTENTS.saturating_add(1) as u64);
        return Err(refusal.against(MAX_EXTENTS as u64));
    }
    Ok(())
}

/// Extents laid end to end. Adjacent ones are merged.
pub(crate) struct ExtentList<P>(KVVec<Placed<P>>);

impl<P: Position> ExtentList<P> {
    pub(crate) fn new() -> Self {
        Self(KVVec::new())
    }

    pub(crate) fn with_capacity(count: usize) -> Outcome<Self> {
        Ok(Self(KVVec::with_capacity(count, charged())?))
    }

    pub(crate) fn push(&mut self, start: P, length: u64) -> Outcome {
        match extent::grow(&mut self.0, bytes(start, length)?) {
            None => Err(refusal::OVERFLOW.of(length).against(self.length())),
            Some(Growth::Merged) => Ok(()),
            Some(Growth::Push(placed)) => {
                check_extent_count(self.count().saturating_add(1))?;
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

    pub(crate) fn slice(&self, offsets: Extent) -> impl Iterator<Item = Extent<P>> + '_ {
        extent::slice(&self.0, offsets)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Extent<P>> + '_ {
        let all = Extent::new(0, self.length());
        all.into_iter().flat_map(|all| self.slice(all))
    }

    pub(crate) fn overlaps(&self, other: &Self) -> Result<bool> {
        let mut sorted =
            KVVec::with_capacity(self.count().saturating_add(other.count()), charged())?;
        for (list, is_other) in [(self, false), (other, true)] {
            for extent in list.iter() {
                sorted.push((extent, is_other), charged())?;
            }
        }
        sorted.sort_unstable_by_key(|(extent, _)| extent.start());
        // How far each list has reached.
        let (mut own_end, mut other_end) = (P::new(0), P::new(0));
        Ok(sorted.iter().any(|&(extent, is_other)| {
            let (same, opposite) = match is_other {
                true => (&mut other_end, own_end),
                false => (&mut own_end, other_end),
            };
            *same = extent.end().max(*same);
            extent.start() < opposite
        }))
    }

    /// The address of the byte at `offset`.
    pub(crate) fn address_of(&self, offset: u64) -> Option<P> {
        Some(self.slice(Extent::new(offset, 1)?).next()?.start())
    }
}
