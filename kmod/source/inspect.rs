// SPDX-License-Identifier: GPL-2.0

//! Finds the memory behind someone else's mapping, and whether a NIC may have it.

use super::{
    area::{Area, Content},
    bar,
};
use crate::{
    extent::Extent,
    memory::{ExtentList, Kind, Memory},
    refusal::{self, Outcome},
    sys::{
        iomem::{self, Cache},
        mm::{AddressSpace, Leaf, Locked, Vma},
        task, HUGE_PAGE_SIZE, PAGE_SIZE,
    },
};

/// True of the moment when the page tables were read; a notifier must say whether it still is.
pub(crate) struct Inspected {
    pub(crate) memory: Memory,
    pub(crate) writable: bool,
}

/// `range` is whole pages. With `want_write`, pages are faulted in for writing where that is allowed.
pub(crate) fn inspect(space: &AddressSpace, range: Extent, want_write: bool) -> Outcome<Inspected> {
    let mut walk = Walk {
        extents: ExtentList::default(),
        writable: want_write,
        first: None,
    };
    let locked = space.lock()?;
    let mut rest = Some(range);
    while let Some(range) = rest {
        let (vma, span) = adoptable_vma(&locked, range)?;
        walk.read(vma, span)?;
        rest = Extent::between(span.end(), range.end());
    }
    drop(locked);

    let kind = classify(&walk.extents, range.start())?;
    let first = walk.first.ok_or(refusal::ZERO_LENGTH)?;
    if matches!(kind, Kind::Ram) && !first.is_encrypted_like_ram() {
        return Err(refusal::SPECIAL_MAPPING.of(range.start()));
    }
    // The hardware does not cache a BAR whatever the page tables say.
    let cache = match (&kind, first.cache()) {
        (Kind::Bar(_), Cache::WriteBack) => Cache::Uncached,
        (_, cache) => cache,
    };
    Ok(Inspected {
        memory: Memory {
            kind,
            cache,
            extents: walk.extents,
        },
        writable: walk.writable,
    })
}

/// The mapping that `range` starts in, and the part of `range` that it covers.
fn adoptable_vma<'a>(space: &'a Locked<'_>, range: Extent) -> Outcome<(Vma<'a>, Extent)> {
    let address = range.start();
    let area = Area::first_in(space, range);
    // A PROT_NONE entry still resolves to its page.
    area.check_readable()?;
    let vma = space
        .vma_from(address)
        .ok_or(refusal::UNMAPPED.of(address))?;
    let refusal = match area.content {
        Content::Host => refusal::HOST_MEMORY,
        Content::Region(..) => refusal::OWN_MAPPING,
        _ if !vma.is_shared() => refusal::PRIVATE_MAPPING,
        _ if !vma.is_pfnmap() || vma.owner_polices_access() => refusal::SPECIAL_MAPPING,
        _ => return Ok((vma, area.span)),
    };
    Err(refusal.of(address))
}

struct Walk {
    extents: ExtentList,
    writable: bool,
    first: Option<Leaf>,
}

impl Walk {
    fn read(&mut self, vma: Vma<'_>, span: Extent) -> Outcome {
        self.writable &= vma.is_writable();
        let mut address = span.start();
        while address < span.end() {
            if address % HUGE_PAGE_SIZE == 0 {
                task::pause_point()?;
            }
            let leaf = self.present_leaf(vma, address, span.end())?;
            if !leaf.special {
                return Err(refusal::SPECIAL_MAPPING.of(address));
            }
            if leaf.cache() != self.first.get_or_insert(leaf).cache() {
                return Err(refusal::MIXED_MEMORY.of(address));
            }
            self.writable &= leaf.writable;
            let length = leaf.length.min(span.end().abs_diff(address)).max(PAGE_SIZE);
            self.extents.push(leaf.physical, length)?;
            address = address.saturating_add(length);
        }
        Ok(())
    }

    fn present_leaf(&self, vma: Vma<'_>, address: u64, end: u64) -> Outcome<Leaf> {
        if let Some(leaf) = vma
            .leaf(address, end)
            .filter(|leaf| leaf.writable || !self.writable)
        {
            return Ok(leaf);
        }
        let no_page = refusal::NO_PAGE.of(address);
        vma.fault_in(address, self.writable)
            .map_err(|error| no_page.unless_transient(error))?;
        vma.leaf(address, end).ok_or(no_page)
    }
}

/// Refusals name `address`, in the process: physical addresses are not for everyone.
fn classify(extents: &ExtentList, address: u64) -> Outcome<Kind> {
    // `matching` says how many of an extent's first bytes are of the kind.
    let check = |matching: &dyn Fn(Extent) -> u64| {
        extents.iter().try_fold(address, |at, extent| {
            task::pause_point()?;
            let length = matching(extent);
            let end = at.saturating_add(length);
            (length == extent.length())
                .then_some(end)
                .ok_or(refusal::MIXED_MEMORY.of(end))
        })
    };
    let all = |test: &dyn Fn(Extent) -> bool| {
        check(&|extent| if test(extent) { extent.length() } else { 0 })
    };
    let is_ram = |extent: Extent| iomem::is_ram(extent.start(), extent.length());
    let is_reserved = |extent: Extent| {
        is_ram(extent) == Some(false)
            && iomem::is_reserved(extent.start(), extent.length())
            && bar::overlapping(extent).is_none()
    };

    let first = extents.iter().next().ok_or(refusal::ZERO_LENGTH)?;
    if is_ram(first) != Some(false) {
        all(&|extent| is_ram(extent) == Some(true)).map(|_| Kind::Ram)
    } else if let Some(bar) = bar::overlapping(first) {
        bar::check_usable(&bar, extents)?;
        let in_bar = |extent: Extent| match extent.start() {
            start if start < bar.span.start() => 0,
            start => bar.span.end().min(extent.end()).saturating_sub(start),
        };
        check(&in_bar).map(|_| Kind::Bar(bar))
    } else if is_reserved(first) {
        all(&is_reserved).map(|_| Kind::Reserved)
    } else {
        // Most likely the BAR of a device that is gone. The next one could be given its address.
        Err(refusal::ORPHAN_MAPPING.of(address))
    }
}
