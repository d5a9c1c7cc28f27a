// SPDX-License-Identifier: GPL-2.0

//! Regions of zeroed RAM: one contiguous run of CMA, or ordinary pages.

use crate::{
    memory::{self, ExtentList, Memory},
    refusal::{self, Outcome},
    region::{Draft, Held, Origin, Registry, Resource},
    sys::{
        charged,
        pages::{CmaArea, PageBlock},
        task, HUGE_PAGE_ORDER, PAGE_SHIFT,
    },
    uapi,
};
use kernel::{prelude::*, sync::Arc};

/// How many blocks under a huge page a region usually takes, at most.
const SMALL_BLOCKS: u64 = 128;

pub(crate) fn create(
    registry: &Arc<Registry>,
    source: uapi::peermem_source,
    length: u64,
    writable: bool,
) -> Outcome<Arc<Held>> {
    let allocate = match source {
        uapi::PEERMEM_SOURCE_CMA => cma,
        uapi::PEERMEM_SOURCE_HOST => host,
        _ => return Err(refusal::UNKNOWN_VALUE.of(source)),
    };
    memory::whole_pages(0, length)?;
    let (extents, backing) = allocate(registry, length)?;
    let draft = Draft {
        source,
        start: 0,
        writable,
        memory: Memory::ram(extents),
        view: None,
        origin: Origin::Ours(backing),
    };
    Registry::create(registry, draft)
}

fn cma(registry: &Registry, length: u64) -> Outcome<(ExtentList, KBox<dyn Send>)> {
    let area = CmaArea::get().ok_or(refusal::NO_CMA)?;
    let charge = registry.charge(Resource::CmaBytes, length)?;
    let run = area.allocate(length).map_err(|error| {
        let exhausted = refusal::CMA_EXHAUSTED.of(length);
        exhausted
            .against(CmaArea::free_bytes())
            .unless_transient(error)
    })?;
    let mut extents = ExtentList::default();
    extents.push(run.physical(), length)?;
    Ok((extents, KBox::new((run, charge), charged())?))
}

/// Takes the largest blocks that are easy to get, so that there are few extents.
fn host(registry: &Registry, length: u64) -> Outcome<(ExtentList, KBox<dyn Send>)> {
    let charge = registry.charge(Resource::HostBytes, length)?;
    // A cgroup that these pages have filled refuses more of them, but kills for any other
    // allocation. So the lists get their room first.
    let pages = length >> PAGE_SHIFT;
    let expected = (pages >> HUGE_PAGE_ORDER).saturating_add(SMALL_BLOCKS);
    let expected = (expected.min(pages) as usize).min(memory::MAX_EXTENTS);
    let mut blocks = KVVec::with_capacity(expected, charged())?;
    let mut extents = ExtentList::with_capacity(expected)?;
    let mut order = HUGE_PAGE_ORDER;
    while let Some(fitting) =
        (length.saturating_sub(extents.length()) >> PAGE_SHIFT).checked_ilog2()
    {
        task::pause_point()?;
        order = order.min(fitting);
        let Some(block) = PageBlock::new(order) else {
            let exhausted = refusal::HOST_EXHAUSTED.of(length).against(extents.length());
            order = order.checked_sub(1).ok_or(exhausted)?;
            continue;
        };
        extents.push(block.physical(), block.length())?;
        blocks.push(block, charged())?;
    }
    Ok((extents, KBox::new((blocks, charge), charged())?))
}
