// SPDX-License-Identifier: GPL-2.0

//! Ranges of addresses, and lists of them.
//!
//! This file uses `core` alone, so that `tests/logic` can compile it on the host.

/// A place in one address space.
pub(crate) trait Position: Copy + Ord {
    fn new(number: u64) -> Self;
    fn get(self) -> u64;
}

/// An offset.
impl Position for u64 {
    fn new(number: u64) -> Self {
        number
    }

    fn get(self) -> u64 {
        self
    }
}

/// A range of addresses, or by default of offsets, that is not empty and does not wrap around.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent<P = u64> {
    start: P,
    end: P,
}

impl<P: Position> Extent<P> {
    pub(crate) fn new(start: P, length: u64) -> Option<Self> {
        Self::between(start, P::new(start.get().checked_add(length)?))
    }

    pub(crate) fn between(start: P, end: P) -> Option<Self> {
        (start < end).then_some(Self { start, end })
    }

    pub(crate) fn start(self) -> P {
        self.start
    }

    /// The first address after it.
    pub(crate) fn end(self) -> P {
        self.end
    }

    pub(crate) fn length(self) -> u64 {
        self.end.get().abs_diff(self.start.get())
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(crate) fn intersection(self, other: Self) -> Option<Self> {
        Self::between(self.start.max(other.start), self.end.min(other.end))
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.intersection(other).is_some()
    }

    /// The same length at another address, which may be of another kind.
    pub(crate) fn moved_to<Q: Position>(self, start: Q) -> Option<Extent<Q>> {
        Extent::new(start, self.length())
    }

    /// The part at `offsets`, which count from the start.
    pub(crate) fn part(self, offsets: Extent) -> Option<Self> {
        let part = offsets.moved_to(P::new(self.start.get().checked_add(offsets.start)?))?;
        self.contains(part).then_some(part)
    }

    /// Where `inner` lies, counting from the start; the inverse of [`Self::part`].
    pub(crate) fn offsets_of(self, inner: Self) -> Option<Extent> {
        self.contains(inner)
            .then(|| inner.moved_to(inner.start.get().abs_diff(self.start.get())))?
    }

    /// Both, if `next` starts where this ends.
    pub(crate) fn joined(self, next: Self) -> Option<Self> {
        Self::between(self.start, next.end).filter(|_| self.end == next.start)
    }

    /// The smallest range of whole `unit`s around it.
    pub(crate) fn rounded_out(self, unit: u64) -> Option<Self> {
        let (start, end) = (self.start.get(), self.end.get());
        let start = start.checked_sub(start.checked_rem(unit)?)?;
        Self::between(P::new(start), P::new(end.checked_next_multiple_of(unit)?))
    }

    /// Cuts it at each multiple of `unit`, so that the pieces stay as aligned as they can be.
    pub(crate) fn cut_at_multiples(self, unit: u64) -> impl Iterator<Item = Self> + Clone {
        let piece_from = move |start: P| {
            let cut = start.get().checked_add(1)?.checked_next_multiple_of(unit);
            Self::between(start, P::new(cut.unwrap_or(u64::MAX)).min(self.end))
        };
        core::iter::successors(piece_from(self.start), move |last| piece_from(last.end))
    }
}

/// One element of a list of extents that are laid end to end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placed<P = u64> {
    /// Where it lies in the list.
    offsets: Extent,
    start: P,
}

/// What adding an extent to a list takes.
pub(crate) enum Growth<P> {
    /// It adjoined the last element, which now covers it.
    Merged,
    Push(Placed<P>),
}

/// Adds `next` to the end of `list`. `None` if the list's length would overflow.
pub(crate) fn grow<P: Position>(list: &mut [Placed<P>], next: Extent<P>) -> Option<Growth<P>> {
    let offsets = next.moved_to(total_length(list))?;
    if let Some(last) = list.last_mut() {
        if last.offsets.moved_to(last.start)?.end == next.start {
            last.offsets = last.offsets.joined(offsets)?;
            return Some(Growth::Merged);
        }
    }
    let start = next.start;
    Some(Growth::Push(Placed { offsets, start }))
}

pub(crate) fn total_length<P>(list: &[Placed<P>]) -> u64 {
    list.last().map_or(0, |last| last.offsets.end)
}

/// The extents behind `offsets`, as far as the list reaches. Finding the first takes a binary
/// search, so the cost does not depend on how many bytes or elements lie before it.
pub(crate) fn slice<P: Position>(
    list: &[Placed<P>],
    offsets: Extent,
) -> impl Iterator<Item = Extent<P>> + Clone + '_ {
    let first = list.partition_point(|placed| placed.offsets.end <= offsets.start);
    list.iter().skip(first).map_while(move |placed| {
        let wanted = placed.offsets.intersection(offsets)?;
        let whole = placed.offsets.moved_to(placed.start)?;
        whole.part(placed.offsets.offsets_of(wanted)?)
    })
}
