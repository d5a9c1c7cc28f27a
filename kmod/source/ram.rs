// SPDX-License-Identifier: GPL-2.0

//! Regions of zeroed RAM: one contiguous run of CMA, or ordinary pages.

use crate::{
    memory::Memory,
    range::{self, PAGE_SHIFT},
    refusal::{self, Outcome},
    region::{Charge, Draft, Region, Registry, Resource, Source},
    sys::{
        arch::HUGE_PAGE_ORDER,
        compat,
        frames::Frames,
        pages::{CmaArea, HostPages},
        task,
    },
    uapi,
};
use kernel::{prelude::*, sync::Arc};

/// How many blocks under a huge page a region usually takes, at most.
const SMALL_BLOCKS: u64 = 128;

pub(crate) fn cma(registry: &Arc<Registry>, length: u64, writable: bool) -> Outcome<Arc<Region>> {
    range::whole_pages(0, length)?;
    let lacking = if compat::HAS_CMA {
        0
    } else {
        uapi::PEERMEM_LACKS_CMA
    };
    let area = CmaArea::get().ok_or(refusal::NO_CMA.of(lacking))?;
    let charge = registry
        .commons
        .charge(Resource::CmaBytes, CmaArea::footprint(length))?;
    let frames = area
        .allocate(length)
        .map_err(|refusal| match refusal.errno {
            ENOSPC => refusal::CMA_EXHAUSTED
                .of(length)
                .against(CmaArea::free_bytes()),
            _ => refusal,
        })?;
    Region::new(registry, draft(Source::Cma, frames, charge, writable))
}

/// Takes the largest blocks that are easy to get, so that there are few extents.
pub(crate) fn host(registry: &Arc<Registry>, length: u64, writable: bool) -> Outcome<Arc<Region>> {
    range::whole_pages(0, length)?;
    let charge = registry.commons.charge(Resource::HostBytes, length)?;
    // A cgroup that these pages have filled refuses more of them, but kills for any other
    // allocation. So the lists get their room first.
    let count = length >> PAGE_SHIFT;
    let expected = (count >> HUGE_PAGE_ORDER).saturating_add(SMALL_BLOCKS);
    let mut pages =
        HostPages::with_room_for((expected.min(count) as usize).min(range::MAX_EXTENTS))?;
    let mut order = HUGE_PAGE_ORDER;
    while let Some(fitting) = (length.saturating_sub(pages.length()) >> PAGE_SHIFT).checked_ilog2()
    {
        task::pause_point()?;
        order = order.min(fitting);
        if !pages.grow(order)? {
            let exhausted = refusal::HOST_EXHAUSTED.of(length).against(pages.length());
            order = order.checked_sub(1).ok_or(exhausted)?;
        }
    }
    Region::new(
        registry,
        draft(Source::Host, pages.into_frames()?, charge, writable),
    )
}

fn draft(source: Source, frames: Frames, charge: Charge, writable: bool) -> Draft {
    Draft {
        source,
        start: 0,
        writable,
        memory: Memory::RAM,
        frames,
        view: None,
        charge: Some(charge),
    }
}
