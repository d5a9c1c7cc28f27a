// SPDX-License-Identifier: GPL-2.0

//! Finds the memory behind someone else's mapping, and whether a NIC may have it.

use super::makers;
use crate::{
    address::{PhysAddr, UserAddr},
    extent::{Extent, Position},
    memory::{Kind, Memory},
    range::{ExtentList, PAGE_SIZE},
    refusal::{self, Outcome},
    source::{
        bar,
        vma_part::{Content, VmaPart},
    },
    sys::{
        arch::{self, Protection, HUGE_PAGE_SIZE},
        memory::iomem,
        mm::{mapped_file::MappedFile, Leaf, Locked, Vma},
        pci, task,
    },
};
use kernel::prelude::*;

/// True of the moment when the page tables were read; a notifier must say whether it still is.
pub(crate) struct Inspected {
    pub(crate) memory: Memory,
    pub(crate) extents: ExtentList<PhysAddr>,
    pub(crate) writable: bool,
    /// Whether sysfs or uio maps a BAR here. Unlike a driver, they never give it another use.
    pub(crate) stands_for_bar: bool,
}

/// `range` is whole pages. With `want_write`, pages are faulted in for writing where that is allowed.
pub(crate) fn inspect(
    space: &Locked<'_>,
    range: Extent<UserAddr>,
    want_write: bool,
) -> Outcome<Inspected> {
    let mut walk = Walk {
        extents: ExtentList::new(),
        writable: want_write,
        first: None,
    };
    let mut is_plain = true;
    let mut rest = Some(range);
    while let Some(range) = rest {
        let (vma, span) = adoptable_vma(space, range)?;
        // p2pmem/allocate is in sysfs too, but hands its pages out again.
        is_plain &= vma.is_pfnmap()
            && MappedFile::of(vma).is_some_and(|file| file.is_sysfs() || file.is_uio());
        walk.read(vma, span)?;
        rest = Extent::between(span.end(), range.end());
    }

    let kind = classify(&walk.extents, range.start())?;
    let first = walk.first.ok_or(refusal::ZERO_LENGTH)?;
    if matches!(kind, Kind::Ram) && !first.is_encrypted_like_ram() {
        return Err(refusal::SPECIAL_MAPPING.of(range.start()));
    }
    let cache = match kind {
        Kind::Bar(_) => arch::effective_bar_cache(first.cache()),
        Kind::Ram | Kind::Reserved => first.cache(),
    };
    let mut memory = Memory::new(kind, cache);
    if memory.bar().is_none() {
        for (address, file) in files_in(space, range) {
            makers::add_makers(file, address, &mut memory.makers)?;
        }
    }
    Ok(Inspected {
        stands_for_bar: is_plain && memory.bar().is_some(),
        memory,
        extents: walk.extents,
        writable: walk.writable,
    })
}

/// The files that are mapped in `range`, and where each begins.
fn files_in<'a>(
    space: &'a Locked<'_>,
    range: Extent<UserAddr>,
) -> impl Iterator<Item = (UserAddr, MappedFile<'a>)> {
    let vmas = core::iter::successors(space.vma_from(range.start()), |it| space.vma_from(it.end()));
    let mut last = None;
    vmas.take_while(move |vma| vma.start() < range.end())
        .filter_map(move |vma| Some((vma.start().max(range.start()), MappedFile::of(vma)?)))
        .filter(move |(_, file)| last.replace(*file) != Some(*file))
}

/// Comes before [`inspect`], whose faults would move a GPU's buffer.
pub(crate) fn check_no_gpu(space: &Locked<'_>, range: Extent<UserAddr>) -> Outcome {
    match files_in(space, range).find(|(_, file)| makers::is_gpu(*file)) {
        Some((address, _)) => Err(refusal::GPU_MAPPING.of(address)),
        None => Ok(()),
    }
}

/// The RDMA core asks peermem only about memory that it cannot pin, so a revocation would miss an MR on
/// any other. The pages of `range` are present, as after [`inspect`].
pub(crate) fn check_unpinnable(space: &Locked<'_>, range: Extent<UserAddr>) -> Outcome {
    for area in VmaPart::all_in(space, range) {
        let vma = space.vma_from(area.span.start());
        let Some(vma) = vma.filter(|vma| !vma.is_pfnmap()) else {
            continue;
        };
        for page in area.span.cut_at_multiples(PAGE_SIZE) {
            task::pause_point()?;
            if vma.has_ordinary_page(page.start()) {
                return Err(refusal::PINNABLE_PAGES.of(page.start()));
            }
        }
    }
    Ok(())
}

/// The mapping that `range` starts in, and the part of `range` that it covers.
fn adoptable_vma<'a>(
    space: &'a Locked<'_>,
    range: Extent<UserAddr>,
) -> Outcome<(Vma<'a>, Extent<UserAddr>)> {
    let address = range.start();
    let area = VmaPart::first_in(space, range);
    // A PROT_NONE entry still resolves to its page.
    area.check_readable()?;
    let vma = space
        .vma_from(address)
        .ok_or(refusal::UNMAPPED.of(address))?;
    let refusal = match area.content {
        Content::Host => refusal::HOST_MEMORY,
        Content::Region(..) => refusal::OWN_MAPPING,
        _ if !vma.is_shared() => refusal::PRIVATE_MAPPING,
        _ if vma.owner_polices_access() => refusal::SPECIAL_MAPPING,
        _ => return Ok((vma, area.span)),
    };
    Err(refusal.of(address))
}

struct Walk {
    extents: ExtentList<PhysAddr>,
    writable: bool,
    first: Option<Protection>,
}

impl Walk {
    fn read(&mut self, vma: Vma<'_>, span: Extent<UserAddr>) -> Outcome {
        self.writable &= vma.is_writable();
        let mut rest = Some(span);
        while let Some(range) = rest {
            let address = range.start();
            if address.get() % HUGE_PAGE_SIZE == 0 {
                task::pause_point()?;
            }
            let leaf = self.present_leaf(vma, range)?;
            if leaf.protection.cache() != self.first.get_or_insert(leaf.protection).cache() {
                return Err(refusal::MIXED_MEMORY.of(address));
            }
            self.writable &= leaf.writable;
            let length = leaf.length.min(range.length()).max(PAGE_SIZE);
            self.extents.push(leaf.physical, length)?;
            rest = Extent::new(address, length)
                .and_then(|read| Extent::between(read.end(), span.end()));
        }
        Ok(())
    }

    fn present_leaf(&self, vma: Vma<'_>, range: Extent<UserAddr>) -> Outcome<Leaf> {
        if let Some(leaf) = vma
            .leaf(range)
            .filter(|leaf| leaf.writable || !self.writable)
        {
            return Ok(leaf);
        }
        let no_page = refusal::NO_PAGE.of(range.start());
        let leaf = vma.leaf_after_fault(range, self.writable);
        leaf.map_err(|error| match error {
            ENODATA if !vma.is_walkable() => refusal::OPAQUE_MAPPING.of(range.start()),
            _ => no_page.unless_transient(error),
        })
    }
}

/// Refusals name `address`, in the process: physical addresses are not for everyone.
fn classify(extents: &ExtentList<PhysAddr>, address: UserAddr) -> Outcome<Kind> {
    // `matching` says how many of an extent's first bytes are of the kind.
    let check = |matching: &dyn Fn(Extent<PhysAddr>) -> u64| {
        extents.iter().try_fold(address.get(), |at, extent| {
            task::pause_point()?;
            let length = matching(extent);
            let end = at.saturating_add(length);
            (length == extent.length())
                .then_some(end)
                .ok_or(refusal::MIXED_MEMORY.of(end))
        })
    };
    let all = |test: &dyn Fn(Extent<PhysAddr>) -> bool| {
        check(&|extent| if test(extent) { extent.length() } else { 0 })
    };
    let is_reserved = |extent| {
        iomem::is_ram(extent) == Some(false)
            && iomem::is_reserved(extent)
            && bar::overlapping(extent).is_none()
    };

    let first = extents.iter().next().ok_or(refusal::ZERO_LENGTH)?;
    if iomem::is_ram(first) != Some(false) {
        all(&|extent| iomem::is_ram(extent) == Some(true)).map(|_| Kind::Ram)
    } else if let Some(bar) = bar::overlapping(first) {
        bar::check_usable(&bar, extents)?;
        let in_bar = |extent: Extent<PhysAddr>| {
            let part = bar.span.intersection(extent);
            part.filter(|part| part.start() == extent.start())
                .map_or(0, Extent::length)
        };
        check(&in_bar).map(|_| Kind::Bar(bar))
    } else if is_reserved(first) {
        all(&is_reserved).map(|_| Kind::Reserved)
    } else if pci::Device::all().any(|device| device.bus_has_window(first)) {
        // Most likely the BAR of a device that is gone. The next one could be given its address.
        Err(refusal::ORPHAN_MAPPING.of(address))
    } else {
        Err(refusal::UNRESERVED_MEMORY.of(address))
    }
}
