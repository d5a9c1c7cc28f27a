// SPDX-License-Identifier: GPL-2.0

//! Regions of zeroed RAM: one contiguous run of CMA, or ordinary pages.

use super::placement::Placement;
use crate::{
    allocation::charged,
    memory::{Kind, Memory},
    range::{self, PAGE_SHIFT},
    refusal::{self, Outcome, Refusal},
    region::{Charge, Draft, Place, Region, Registry, Resource, Source},
    sys::{
        arch::HUGE_PAGE_ORDER,
        cache::Cache,
        cma::Area,
        compat,
        frames::Frames,
        maintenance::Target,
        pages::{Growth, HostPages, Node},
        task,
    },
    uapi,
};
use kernel::{prelude::*, sync::Arc};

/// How many blocks under a huge page a region usually takes, at most.
const SMALL_BLOCKS: u64 = 128;

pub(crate) struct Request<'a> {
    /// Whole pages.
    pub(crate) length: u64,
    pub(crate) writable: bool,
    pub(crate) cache: Cache,
    pub(crate) will_sync: bool,
    pub(crate) placement: Placement<'a>,
}

impl Request<'_> {
    pub(crate) fn cma(&self, registry: &Arc<Registry>) -> Outcome<Arc<Region>> {
        let (length, alignment, node) =
            (self.length, self.placement.alignment, self.placement.node);
        let area = match (self.placement.area, node) {
            _ if !compat::HAS_CMA => Err(refusal::NO_CMA.of(uapi::PEERMEM_LACKS_CMA)),
            (Some(name), _) => Area::named(name).ok_or(refusal::NO_CMA_AREA),
            (None, Some(node)) => Ok(Area::near(node)),
            (None, None) => Area::by_default().ok_or(refusal::NO_CMA),
        }?;
        let place = self.place()?;
        let footprint = area.footprint(length, alignment);
        let charge = registry.commons.charge(Resource::CmaBytes, footprint)?;
        let exhausted = || match node {
            Some(node) => refusal::NOT_ON_NODE.of(length).against(node.number()),
            None => refusal::CMA_EXHAUSTED
                .of(length)
                .against(Area::free_bytes()),
        };
        let frames = area
            .allocate(length, alignment)
            .map_err(|refusal| match refusal.errno {
                ENOSPC => exhausted(),
                _ => refusal,
            })?;
        if node.is_some() && Node::of(&frames) != node {
            return Err(exhausted());
        }
        // An area gives out its lowest free run, so there is no better one.
        if frames
            .extents()
            .iter()
            .any(|run| run.end() > self.placement.below)
        {
            return Err(self.not_below());
        }
        self.finish(registry, Source::Cma, frames, charge, place)
    }

    /// Takes the largest blocks that are easy to get, so that there are few extents.
    pub(crate) fn host(&self, registry: &Arc<Registry>) -> Outcome<Arc<Region>> {
        let (length, placement) = (self.length, &self.placement);
        if placement.alignment != 0 {
            return Err(refusal::BAD_ALIGNMENT.of(placement.alignment));
        }
        if placement.area.is_some() {
            return Err(refusal::NO_CMA_AREA);
        }
        let charge = registry.commons.charge(Resource::HostBytes, length)?;
        // A cgroup that these pages have filled refuses more of them, but kills for any other
        // allocation. So the lists get their room first.
        let place = self.place()?;
        let count = length >> PAGE_SHIFT;
        let expected = (count >> HUGE_PAGE_ORDER).saturating_add(SMALL_BLOCKS);
        let room = (expected.min(count) as usize).min(range::MAX_EXTENTS);
        let mut pages = HostPages::new(room, placement.node, placement.below)?;
        let mut order = HUGE_PAGE_ORDER;
        while let Some(fitting) =
            (length.saturating_sub(pages.length()) >> PAGE_SHIFT).checked_ilog2()
        {
            task::pause_point()?;
            order = order.min(fitting);
            match (pages.grow(order)?, order.checked_sub(1)) {
                (Growth::Added, _) => {}
                (Growth::NoneFree, Some(smaller)) => order = smaller,
                (Growth::NoneFree, None) if placement.raw.below == 0 => {
                    return Err(refusal::HOST_EXHAUSTED.of(length).against(pages.length()));
                }
                (Growth::NoneFree | Growth::TooHigh, _) => return Err(self.not_below()),
            }
        }
        self.finish(registry, Source::Host, pages.into_frames()?, charge, place)
    }

    fn not_below(&self) -> Refusal {
        refusal::NOT_BELOW
            .of(self.length)
            .against(self.placement.below)
    }

    fn place(&self) -> Result<KBox<Place>> {
        let asked = *self.placement.raw;
        Ok(KBox::new(Place { asked, node: None }, charged())?)
    }

    fn finish(
        &self,
        registry: &Arc<Registry>,
        source: Source,
        frames: Frames,
        charge: Charge,
        mut place: KBox<Place>,
    ) -> Outcome<Arc<Region>> {
        place.node = Node::of(&frames);
        if self.cache != Cache::WriteBack {
            // The zeros are still in the caches, and such a view would show what was there before.
            let all = range::bytes(0, self.length)?;
            registry
                .commons
                .caches
                .hand_over(&frames, all, Target::Device)?;
        }
        let draft = Draft {
            source,
            start: 0,
            writable: self.writable,
            memory: Memory {
                is_synced: self.will_sync,
                ..Memory::new(Kind::Ram, self.cache)
            },
            frames,
            view: None,
            charge: Some(charge),
            place: Some(place),
        };
        Region::new(registry, draft)
    }
}
