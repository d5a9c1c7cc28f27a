// SPDX-License-Identifier: GPL-2.0

//! What kind of mapping lies at an address of the calling process.

use crate::{
    address::UserAddr,
    extent::Extent,
    refusal::{self, Outcome},
    region::Region,
    sys::mm::Locked,
};
use kernel::sync::Arc;

pub(crate) enum Content {
    Unmapped,
    /// Pages that can be pinned.
    Host,
    /// One of our regions, from this offset.
    Region(Arc<Region>, u64),
    /// Someone else's mapping without ordinary pages.
    Foreign,
}

/// Addresses that lie in one mapping, or in one gap.
pub(crate) struct VmaPart {
    pub(crate) span: Extent<UserAddr>,
    pub(crate) content: Content,
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    pub(crate) may_pin: bool,
}

impl VmaPart {
    /// The area that `range` starts with.
    pub(crate) fn first_in(space: &Locked<'_>, range: Extent<UserAddr>) -> Self {
        let start = range.start();
        let up_to = |end: UserAddr| Extent::between(start, end.min(range.end())).unwrap_or(range);
        let vma = match space.vma_from(start) {
            Some(vma) if vma.start() <= start => vma,
            next => {
                return Self {
                    span: next.map_or(range, |vma| up_to(vma.start())),
                    content: Content::Unmapped,
                    readable: false,
                    writable: false,
                    may_pin: false,
                }
            }
        };
        let content = match Region::behind(vma, start) {
            Some((region, offset)) => Content::Region(region, offset),
            None if vma.is_pinnable(start) => Content::Host,
            None => Content::Foreign,
        };
        Self {
            span: up_to(vma.end()),
            content,
            readable: vma.is_readable(),
            writable: vma.is_writable(),
            may_pin: Region::may_pin(vma),
        }
    }

    /// The areas of `range`, in order.
    pub(crate) fn all_in<'a>(
        space: &'a Locked<'_>,
        range: Extent<UserAddr>,
    ) -> impl Iterator<Item = Self> + 'a {
        let mut rest = Some(range);
        core::iter::from_fn(move || {
            let area = Self::first_in(space, rest?);
            rest = Extent::between(area.span.end(), range.end());
            Some(area)
        })
    }

    pub(crate) fn check_readable(&self) -> Outcome {
        match self.content {
            Content::Unmapped => Err(refusal::UNMAPPED.of(self.span.start())),
            _ if !self.readable => Err(refusal::UNREADABLE.of(self.span.start())),
            _ => Ok(()),
        }
    }
}
