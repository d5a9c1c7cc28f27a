// SPDX-License-Identifier: GPL-2.0

//! Regions at a physical address: in a BAR, or in memory that is set aside and that nobody can free.

use super::bar::{self, Options, Permit};
use crate::{
    address::PhysAddr,
    extent::{Extent, Position},
    memory::{Kind, Memory},
    range,
    refusal::{self, Outcome},
    region::{Charges, Draft, Region, Registry, Source},
    sys::{
        compat,
        memory::{cache::Cache, iomem, view::KernelView},
    },
};
use kernel::sync::Arc;

pub(crate) fn create(
    permit: Permit,
    registry: &Arc<Registry>,
    physical: Extent<PhysAddr>,
    options: Options,
) -> Outcome<Arc<Region>> {
    let start = physical.start();
    let Some(bar) = bar::overlapping(range::bytes(start, 1)?) else {
        return create_reserved(permit, registry, physical, options);
    };
    let offsets = range::bytes(
        start.get().abs_diff(bar.span.start().get()),
        physical.length(),
    )?;
    bar::create(
        permit,
        registry,
        &bar.device,
        bar.index,
        &[offsets],
        options,
    )
}

/// It refuses all that the strictest `/dev/mem` does.
fn create_reserved(
    _: Permit,
    registry: &Arc<Registry>,
    physical: Extent<PhysAddr>,
    options: Options,
) -> Outcome<Arc<Region>> {
    let start = physical.start();
    if iomem::is_ram(physical) != Some(false) {
        return Err(refusal::ADDRESS_IS_RAM.of(start));
    }
    let frames = iomem::frames_set_aside(physical)?
        .filter(|_| bar::overlapping(physical).is_none())
        .ok_or(refusal::ADDRESS_UNOWNED.of(start))?;
    if iomem::is_claimed(physical) {
        return Err(refusal::ADDRESS_CLAIMED.of(start));
    }
    // On x86, firmware's own cache modes still guard a reservation that holds registers.
    let may_cache = !compat::HAS_INCOHERENT_DMA && iomem::is_reserved(physical);
    let cache = options.cache.unwrap_or(match may_cache {
        true => Cache::WriteBack,
        false => Cache::Uncached,
    });
    let view = KernelView::remap(&registry.services.remappings, &frames, cache)?;
    let draft = Draft {
        source: Source::Reserved,
        start: 0,
        writable: options.writable,
        memory: Memory::new(Kind::Reserved, view.cache()),
        frames,
        view: Some(view),
        charges: Charges::default(),
        place: None,
    };
    Region::new(registry, draft)
}
