// SPDX-License-Identifier: GPL-2.0

//! Regions of zeroed RAM: one contiguous run of CMA, or ordinary pages.

use super::placement::Placement;
use crate::{
    allocation::charged,
    memory::{Kind, Memory},
    range::{self, PAGE_SHIFT},
    refusal::{self, Outcome, Refusal},
    region::{Charges, Draft, Place, Region, Registry, Resource, Source},
    sys::{
        arch::HUGE_PAGE_ORDER,
        compat,
        dma::cache_sync::Target,
        memory::{cache::Cache, cma::CmaArea, frames::Frames, numa::NumaNode, pages::HostPages},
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
        let area = match (self.placement.area, self.placement.node) {
            _ if !compat::HAS_CMA => Err(refusal::NO_CMA.of(uapi::PEERMEM_LACKS_CMA)),
            (Some(name), _) => CmaArea::named(name).ok_or(refusal::NO_CMA_AREA),
            (None, Some(node)) => Ok(CmaArea::near(node)),
            (None, None) => CmaArea::by_default().ok_or(refusal::NO_CMA),
        }?;
        match self.cma_from(registry, area, self.placement.node) {
            // The default area lies outside the caller's cpuset, but a node within it may have one.
            Err(refusal)
                if refusal.code == uapi::PEERMEM_REFUSAL_NODE_FORBIDDEN
                    && self.placement.area.is_none() =>
            {
                let mut tries = NumaNode::all().filter(|node| node.is_allowed());
                let on_node = |node| {
                    self.cma_from(registry, CmaArea::near(node), Some(node))
                        .ok()
                };
                tries.find_map(on_node).ok_or(refusal)
            }
            outcome => outcome,
        }
    }

    fn cma_from(
        &self,
        registry: &Arc<Registry>,
        area: CmaArea,
        node: Option<NumaNode>,
    ) -> Outcome<Arc<Region>> {
        let (services, length, alignment) =
            (&registry.services, self.length, self.placement.alignment);
        let place = self.place()?;
        let own = services.charge(Resource::CmaBytes, area.footprint(length, alignment))?;
        let share =
            |node| services.charge_share(Resource::CmaShare(node), area.spoils(length, alignment));
        let of_machine = share(None)?;
        let exhausted = || match node {
            Some(node) => refusal::NOT_ON_NODE.of(length).against(node.number()),
            None => refusal::CMA_EXHAUSTED
                .of(length)
                .against(CmaArea::free_bytes()),
        };
        let frames = area
            .allocate(length, alignment)
            .map_err(|refusal| match refusal.errno {
                ENOSPC => exhausted(),
                _ => refusal,
            })?;
        let obtained = NumaNode::of(&frames);
        if node.is_some() && obtained != node {
            return Err(exhausted());
        }
        if let Some(node) = obtained.filter(|node| !node.is_allowed()) {
            return Err(refusal::NODE_FORBIDDEN.of(node.number()));
        }
        // An area gives out its lowest free run, so there is no better one.
        if frames
            .extents()
            .iter()
            .any(|run| run.end() > self.placement.below)
        {
            return Err(self.not_below());
        }
        let of_node = obtained.map_or(Ok(None), |node| share(Some(node)))?;
        let charges = [Some(own), of_machine, of_node];
        self.finish(registry, Source::Cma, frames, charges, place)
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
        let share = |node| {
            registry
                .services
                .charge_share(Resource::HostShare(node), length)
        };
        let charges = [
            Some(registry.services.charge(Resource::HostBytes, length)?),
            share(None)?,
            placement.node.map_or(Ok(None), |node| share(Some(node)))?,
        ];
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
                (true, _) => {}
                (false, Some(smaller)) => order = smaller,
                (false, None) if pages.look_elsewhere() => order = HUGE_PAGE_ORDER,
                (false, None) if placement.raw.below == 0 => {
                    return Err(refusal::HOST_EXHAUSTED.of(length).against(pages.length()));
                }
                (false, None) => return Err(self.not_below()),
            }
        }
        self.finish(registry, Source::Host, pages.into_frames()?, charges, place)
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
        charges: Charges,
        mut place: KBox<Place>,
    ) -> Outcome<Arc<Region>> {
        place.node = NumaNode::of(&frames);
        if self.cache != Cache::WriteBack {
            // The zeros are still in the caches, and such a view would show what was there before.
            let all = range::bytes(0, self.length)?;
            registry
                .services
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
            charges,
            place: Some(place),
        };
        Region::new(registry, draft)
    }
}
