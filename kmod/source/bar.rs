// SPDX-License-Identifier: GPL-2.0

//! Regions in a PCI memory BAR, and their end when something happens to the device.

use crate::{
    extent::Extent,
    memory::{self, Bar, ExtentList, Kind, Memory},
    refusal::{self, Outcome},
    region::{Draft, Held, Origin, Registry},
    sys::{
        charged,
        iomem::{self, Cache},
        params, pci,
        pci_events::Event,
        task::{self, Capability},
        PAGE_SIZE,
    },
    uapi,
    view::KernelView,
};
use kernel::{prelude::*, sync::Arc};

pub(crate) struct Options {
    pub(crate) cache: Cache,
    pub(crate) writable: bool,
}

/// Proof that the caller may reach into devices: a BAR's registers can start any DMA.
pub(crate) struct Permit(());

impl Permit {
    pub(crate) fn for_caller() -> Outcome<Self> {
        if !task::capable(Capability::RawIo) {
            return Err(refusal::NO_CAPABILITY.of(Capability::RawIo as u32));
        }
        if task::pci_locked_down() {
            return Err(refusal::LOCKDOWN);
        }
        Ok(Self(()))
    }
}

/// `windows` count from the start of the BAR.
pub(crate) fn create(
    _: Permit,
    registry: &Arc<Registry>,
    device: &pci::Device,
    index: u8,
    windows: &[Extent],
    options: Options,
) -> Outcome<Arc<Held>> {
    // A bind, unbind or reset either comes first, or finds the region in the registry.
    let _stable = device.lock()?;
    let bar = Bar::of(device, index)?;
    // Said first, since no other window would do either.
    check_mappable(&bar)?;
    let awake = device.keep_awake();
    let mut extents = ExtentList::default();
    for window in windows {
        let past_end = refusal::PAST_BAR
            .of(window.end())
            .against(bar.span.length());
        let extent = bar.span.part(*window).ok_or(past_end)?;
        extents.push(extent.start(), extent.length())?;
    }
    check_usable(&bar, &extents)?;
    extents
        .iter()
        .try_for_each(|extent| check_unclaimed(&bar, extent))?;
    if options.cache == Cache::WriteCombined && !bar.prefetchable {
        return Err(refusal::NOT_PREFETCHABLE.of(index));
    }
    // Mapped now because that is what reserves the cache mode, and tells which one we got.
    let view = KernelView::new(&registry.remappings, &extents, options.cache)?;
    let draft = Draft {
        source: uapi::PEERMEM_SOURCE_BAR,
        start: windows.first().map_or(0, |window| window.start()),
        writable: options.writable,
        memory: Memory {
            kind: Kind::Bar(bar),
            cache: view.cache,
            extents,
        },
        view: Some(view),
        origin: Origin::Ours(KBox::new(awake, charged())?),
    };
    check_not_removed(Registry::create(registry, draft)?)
}

pub(crate) fn create_physical(
    permit: Permit,
    registry: &Arc<Registry>,
    range: Extent,
    options: Options,
) -> Outcome<Arc<Held>> {
    let first_byte = memory::bytes(range.start(), 1)?;
    let bar = overlapping(first_byte).ok_or_else(|| match iomem::is_ram(range.start(), 1) {
        Some(false) => refusal::ADDRESS_UNOWNED.of(range.start()),
        Some(true) | None => refusal::ADDRESS_IS_RAM.of(range.start()),
    })?;
    let window = memory::bytes(range.start().abs_diff(bar.span.start()), range.length())?;
    create(permit, registry, &bar.device, bar.index, &[window], options)
}

/// The first memory BAR that has any of `range`.
pub(super) fn overlapping(range: Extent) -> Option<Bar> {
    pci::Device::all().find_map(|device| {
        (0..pci::BAR_COUNT)
            .filter_map(|index| Bar::of(&device, index).ok())
            .find(|bar| bar.span.overlaps(range))
    })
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
pub(super) fn check_usable(bar: &Bar, extents: &ExtentList) -> Outcome {
    check_mappable(bar)?;
    bar.check_still_there()?;
    // Whoever can write the MSI-X table can make the device write anywhere.
    for (index, offset, length) in bar.device.msix_structures().into_iter().flatten() {
        let pages = memory::touched_pages(offset, length)?;
        let physical = pages.moved_to(bar.span.start().saturating_add(pages.start()));
        let touched = |physical| extents.iter().any(|extent| extent.overlaps(physical));
        if index == bar.index && physical.is_some_and(touched) {
            return Err(refusal::MSIX.of(pages.start()).against(pages.end()));
        }
    }
    Ok(())
}

/// What sysfs would refuse to map, we refuse too, unless `claimed_bars` says otherwise.
fn check_unclaimed(bar: &Bar, extent: Extent) -> Outcome {
    let (start, length) = (extent.start(), extent.length());
    if iomem::is_exclusive(start, length) {
        return Err(refusal::BAR_EXCLUSIVE.of(bar.index));
    }
    let strict = cfg!(CONFIG_IO_STRICT_DEVMEM) && !bar.owned && !params::claimed_bars();
    if strict && iomem::is_claimed(start, length) {
        return Err(refusal::BAR_CLAIMED.of(bar.index));
    }
    Ok(())
}

/// Holds off binding, unbinding and resets of `device`, for a caller that must not block on them.
///
/// Adoption runs inside `ibv_reg_mr`, and a driver that is being unbound may hold the lock while it
/// waits for that very call, or for its process. So this gives up after about five seconds.
pub(super) fn hold_still(device: &pci::Device, address: u64) -> Outcome<pci::Locked<'_>> {
    for _ in 0..500 {
        if let Some(locked) = device.try_lock() {
            return Ok(locked);
        }
        task::nap(10)?;
    }
    Err(refusal::DEVICE_BUSY.of(address))
}

/// Removal takes no lock that we can hold. But a device that is still present after the region
/// entered the registry has its last notification still to come.
pub(super) fn check_not_removed(held: Arc<Held>) -> Outcome<Arc<Held>> {
    match held.memory.bar() {
        Some(bar) if !bar.device.is_present() => Err(refusal::NO_DEVICE),
        _ => Ok(held),
    }
}

/// Revokes every region and adopted range in a BAR of `device`.
pub(crate) fn revoke_all(registry: &Registry, device: &pci::Device, event: Event) {
    let reason = match event {
        Event::Bind => uapi::PEERMEM_REASON_DRIVER_BOUND,
        Event::Unbind => uapi::PEERMEM_REASON_DRIVER_UNBOUND,
        Event::Removal => uapi::PEERMEM_REASON_DEVICE_REMOVED,
        Event::Reset => uapi::PEERMEM_REASON_DEVICE_RESET,
        Event::Error => uapi::PEERMEM_REASON_DEVICE_ERROR,
    };
    for region in registry.after(0) {
        if region.memory.bar().is_some_and(|bar| bar.device == *device) {
            // A BAR is never pinned, so this cannot fail.
            let _ = region.revoke(reason);
        }
    }
}
