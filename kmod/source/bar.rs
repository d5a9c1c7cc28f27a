// SPDX-License-Identifier: GPL-2.0

//! Regions in a PCI memory BAR.

use crate::{
    address::PhysAddr,
    extent::{Extent, Position},
    memory::{Bar, Kind, Memory},
    range::{self, ExtentList, PAGE_SIZE},
    refusal::{self, Outcome},
    region::{Charges, Draft, Region, Registry, RevocableMemory, Source},
    sys::{
        memory::{cache::Cache, iomem, view::KernelView},
        params, pci,
        task::{self, Capability},
    },
};
use kernel::sync::Arc;

pub(crate) struct Options {
    /// `None` leaves the choice to the source.
    pub(crate) cache: Option<Cache>,
    pub(crate) writable: bool,
}

/// Proof that the caller may reach into devices: a BAR's registers can start any DMA.
pub(crate) struct Permit(());

impl Permit {
    pub(crate) fn for_caller() -> Outcome<Self> {
        task::require(Capability::RawIo)?;
        if task::pci_locked_down() {
            return Err(refusal::LOCKDOWN);
        }
        Ok(Self(()))
    }
}

/// `ranges` count from the start of the BAR.
pub(crate) fn create(
    _: Permit,
    registry: &Arc<Registry>,
    device: &pci::Device,
    index: u8,
    ranges: &[Extent],
    options: Options,
) -> Outcome<Arc<Region>> {
    // A bind, unbind or reset either comes first, or finds the region in the registry.
    let _stable = device.lock()?;
    let bar = Bar::of(device, index)?;
    // Said first, since no other range would do either.
    check_mappable(&bar)?;
    let awake = device.keep_awake();
    let mut extents = ExtentList::new();
    for range in ranges {
        let past_end = refusal::PAST_BAR.of(range.end()).against(bar.span.length());
        let extent = bar.span.part(*range).ok_or(past_end)?;
        extents.push(extent.start(), extent.length())?;
    }
    check_usable(&bar, &extents)?;
    extents
        .iter()
        .try_for_each(|extent| check_unclaimed(&bar, extent))?;
    let cache = options.cache.unwrap_or(Cache::Uncached);
    if cache == Cache::WriteCombined && !bar.prefetchable {
        return Err(refusal::NOT_PREFETCHABLE.of(index));
    }
    let frames = awake.into_frames(index, extents)?;
    // Mapped now because that is what reserves the cache mode, and tells which one we got.
    let view = KernelView::remap(&registry.services.remappings, &frames, cache)?;
    let draft = Draft {
        source: Source::Bar,
        start: ranges.first().map_or(0, |range| range.start()),
        writable: options.writable,
        memory: Memory::new(Kind::Bar(bar), view.cache()),
        frames,
        view: Some(view),
        charges: Charges::default(),
        place: None,
    };
    let region = Region::new(registry, draft)?;
    check_not_overtaken(&region)?;
    Ok(region)
}

/// The smallest memory BAR that has any of `range`. BARs can nest: behind Intel VMD, a drive's lies
/// inside the controller's.
pub(super) fn overlapping(range: Extent<PhysAddr>) -> Option<Bar> {
    let found = pci::Device::all().filter_map(|device| {
        let has_it = |&index: &u8| {
            matches!(device.resource(index), pci::Resource::Memory { span, .. } if span.overlaps(range))
        };
        Bar::of(&device, (0..pci::BAR_COUNT).find(has_it)?).ok()
    });
    found.min_by_key(|bar| bar.span.length())
}

fn check_mappable(bar: &Bar) -> Outcome {
    if bar.span.rounded_out(PAGE_SIZE) != Some(bar.span) || !bar.device.bars_are_mappable() {
        return Err(refusal::UNMAPPABLE_BAR
            .of(bar.span.length())
            .against(PAGE_SIZE));
    }
    Ok(())
}

/// The rules for any use of a BAR, by a region or an adopted range.
pub(super) fn check_usable(bar: &Bar, extents: &ExtentList<PhysAddr>) -> Outcome {
    check_mappable(bar)?;
    bar.check_still_there()?;
    // Whoever can write the MSI-X table can make the device write anywhere.
    for (index, offset, length) in bar.device.msix_structures().into_iter().flatten() {
        let pages = range::touched_pages(offset, length)?;
        let physical = pages.moved_to(PhysAddr::new(
            bar.span.start().get().saturating_add(pages.start()),
        ));
        let touched = |physical| extents.iter().any(|extent| extent.overlaps(physical));
        if index == bar.index && physical.is_some_and(touched) {
            return Err(refusal::MSIX.of(pages.start()).against(pages.end()));
        }
    }
    Ok(())
}

/// What sysfs would refuse to map, we refuse too, unless `claimed_bars` says otherwise.
fn check_unclaimed(bar: &Bar, extent: Extent<PhysAddr>) -> Outcome {
    if iomem::is_exclusive(extent) {
        return Err(refusal::BAR_EXCLUSIVE.of(bar.index));
    }
    let strict = cfg!(CONFIG_IO_STRICT_DEVMEM) && !bar.owned && !params::claimed_bars();
    if strict && iomem::is_claimed(extent) {
        return Err(refusal::BAR_CLAIMED.of(bar.index));
    }
    Ok(())
}

/// Neither removal, sleep nor withholding takes a lock that we hold. But if they have not happened when the
/// region has entered the registry, their search of it is still to come.
pub(super) fn check_not_overtaken(revocable: &RevocableMemory) -> Outcome {
    match revocable.memory.bar() {
        Some(bar) if !bar.device.is_present() => Err(refusal::NO_DEVICE),
        _ => revocable.services.withheld.check(&revocable.memory),
    }
}
