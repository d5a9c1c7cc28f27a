// SPDX-License-Identifier: GPL-2.0

//! The peer route: `ibv_reg_mr` on a pointer that the RDMA core could not pin.
//!
//! All that needs `mmap_lock` happens in `acquire`. Later steps run under a lock of the core that
//! `munmap` takes, through our notifier, while it holds `mmap_lock`.

use crate::{
    counters::{self, Counted},
    extent::Extent,
    map::{Mapper, Mapping},
    memory::{self, ExtentList, Memory},
    refusal::{self, Outcome, Refusal},
    region::{Event, Held, Listener, Subscription, Usage},
    source::{
        adopt::{self, Lookup},
        area::{Area, Content},
    },
    sys::{
        charged, dma,
        mm::AddressSpace,
        pages::PinnedPages,
        peer::{Client, Fuse},
        sg::SgTable,
        task, trace, PAGE_SIZE,
    },
    Shared, SHARED,
};
use kernel::{prelude::*, sync::Arc};

impl Listener for Fuse {
    fn stop(&self) {
        self.blow();
    }
}

enum Backing {
    Region(Subscription),
    /// No notifier watches these: a pin survives fork, reclaim and compaction.
    Host(KBox<(Memory, PinnedPages)>),
}

/// The part of an MR that lies in one region, adopted range or host mapping.
struct Part {
    backing: Backing,
    offsets: Extent,
    address: u64,
    writable: bool,
}

pub(crate) struct Mr {
    parts: KVVec<Part>,
    address: u64,
    length: u64,
    _counted: Counted,
}

fn log_refusal(refusal: Refusal, address: u64, length: u64) {
    if let Ok(shared) = SHARED.get() {
        let event = Event::refusal(refusal, 0, address, length);
        shared.registry.refusals.push(event);
    }
}

impl Client for Mr {
    type Mapping = Mapping;

    /// The core drops our errno here and reports its own EFAULT, so the cause goes to the log.
    fn acquire(address: u64, length: u64, fuse: &Arc<Fuse>) -> Option<Self> {
        let parts = resolve(address, length, fuse)
            .inspect_err(|refusal| log_refusal(*refusal, address, length))
            .ok()?;
        Some(Self {
            parts,
            address,
            length,
            _counted: counters::MRS.hold(1),
        })
    }

    fn map(&self, device: Option<&dma::Device>, writable: bool) -> Result<(Mapping, SgTable)> {
        self.map_parts(device, writable).map_err(|refusal| {
            log_refusal(refusal, self.address, self.length);
            match refusal.errno {
                errno @ (EHOSTUNREACH | ENOMEM | EINTR) => errno,
                // As for host memory that cannot be had.
                _ => EFAULT,
            }
        })
    }
}

impl Mr {
    fn map_parts(
        &self,
        device: Option<&dma::Device>,
        writable: bool,
    ) -> Outcome<(Mapping, SgTable)> {
        if let Some(part) = self.parts.iter().find(|part| writable && !part.writable) {
            return Err(refusal::READ_ONLY.of(part.address));
        }
        let mut mapper = Mapper::new(device, writable);
        for part in &self.parts {
            match &part.backing {
                Backing::Region(region) => mapper.add_region(region.held(), part.offsets)?,
                Backing::Host(host) => mapper.add_memory(&host.0, part.offsets)?,
            }
        }
        let mapped = mapper.finish()?;
        for part in &self.parts {
            if let Backing::Region(region) = &part.backing {
                let (offset, length) = (part.offsets.start(), part.offsets.length());
                trace::register(region.held().id, false, offset, length);
            }
        }
        Ok(mapped)
    }
}

fn resolve(address: u64, length: u64, fuse: &Arc<Fuse>) -> Outcome<KVVec<Part>> {
    let space = AddressSpace::current()?;
    let areas = survey(&space, memory::touched_pages(address, length)?)?;
    let mut resolver = Resolver {
        parts: KVVec::with_capacity(areas.len(), charged())?,
        space,
        fuse,
    };
    for area in areas {
        match area.content {
            Content::Region(held, offset) => {
                let offsets = memory::bytes(offset, area.span.length())?;
                resolver.add_region(held, offsets, area.span.start(), area.writable)?;
            }
            Content::Foreign => resolver.add_foreign(&*SHARED.get()?, area.span)?,
            Content::Host | Content::Unmapped => resolver.add_host(area.span, area.writable)?,
        }
    }
    Ok(resolver.parts)
}

/// Splits `range` by mapping, and declines it before anything is pinned if it cannot be ours.
fn survey(space: &AddressSpace, range: Extent) -> Outcome<KVVec<Area>> {
    let mut areas = KVVec::new();
    let locked = space.lock()?;
    let mut rest = Some(range);
    while let Some(range) = rest {
        let area = Area::first_in(&locked, range);
        area.check_readable()?;
        rest = Extent::between(area.span.end(), range.end());
        areas.push(area, charged())?;
    }
    drop(locked);
    if areas
        .iter()
        .all(|area| matches!(area.content, Content::Host))
    {
        return Err(refusal::PIN_FAILED.of(range.start()));
    }
    Ok(areas)
}

struct Resolver<'a> {
    parts: KVVec<Part>,
    space: AddressSpace,
    fuse: &'a Arc<Fuse>,
}

impl Resolver<'_> {
    fn add_region(
        &mut self,
        held: Arc<Held>,
        offsets: Extent,
        address: u64,
        writable: bool,
    ) -> Outcome {
        // The mapper would cover less than the MR, and the NIC would go by a short table.
        if offsets.end() > held.length() {
            return Err(refusal::UNMAPPED.of(address));
        }
        let part = Part {
            writable: writable && held.writable,
            backing: Backing::Region(Subscription::new(held, Usage::Mr, self.fuse.clone())?),
            offsets,
            address,
        };
        Ok(self.parts.push(part, charged())?)
    }

    fn add_foreign(&mut self, shared: &Shared, span: Extent) -> Outcome {
        let mut rest = Some(span);
        while let Some(range) = rest {
            task::pause_point()?;
            let (taken, held, offsets) = match shared.adoptions.lookup(&self.space, range) {
                Lookup::Adopted(taken, held, offsets) => (taken, held, offsets),
                Lookup::Nobody(taken) => {
                    let held = adopt::automatically(&shared.registry, &self.space, taken)?;
                    (taken, held, memory::bytes(0, taken.length())?)
                }
            };
            // An adopted range has the rights of its mapping, and dies if those change.
            self.add_region(held, offsets, taken.start(), true)?;
            rest = Extent::between(taken.end(), range.end());
        }
        Ok(())
    }

    /// The MR's access is not known yet, so the pages are pinned for writing where that works. It
    /// does not for a shared mapping of a disk file, which a read-only MR may still have.
    fn add_host(&mut self, span: Extent, writable: bool) -> Outcome {
        let pin = |writable| PinnedPages::new(span.start(), span.length(), writable);
        let pages = match pin(writable) {
            Err(EFAULT) if writable => pin(false),
            pinned => pinned,
        }
        .map_err(|error| refusal::PIN_FAILED.of(span.start()).unless_transient(error))?;
        let writable = pages.is_writable();
        let mut extents = ExtentList::default();
        for physical in pages.physical_addresses() {
            extents.push(physical, PAGE_SIZE)?;
        }
        let part = Part {
            backing: Backing::Host(KBox::new((Memory::ram(extents), pages), charged())?),
            offsets: memory::bytes(0, span.length())?,
            address: span.start(),
            writable,
        };
        Ok(self.parts.push(part, charged())?)
    }
}
