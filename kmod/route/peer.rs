// SPDX-License-Identifier: GPL-2.0

//! The peer route: `ibv_reg_mr` on a pointer that the RDMA core could not pin.
//!
//! All that needs `mmap_lock` happens in `acquire`. Later steps run under a lock of the core that
//! `munmap` takes, through our notifier, while it holds `mmap_lock`.

use crate::{
    address::UserAddr,
    counters::{self, Counted},
    extent::{Extent, Position},
    few::Few,
    map::{drivers, guard, Mapper},
    range,
    refusal::{self, Outcome, Refusal},
    region::{Event, Held, Listener, Subscription},
    shared::Shared,
    source::{
        adopt::{adopt, Purpose},
        area::{Area, Content},
        claims::Lookup,
    },
    sys::{
        dma,
        frames::Frames,
        fuse::Fuse,
        mm::AddressSpace,
        pages::PinnedPages,
        params,
        peer::{All, Client},
        peer_core,
        sg::Mapped,
        task, trace,
    },
    uapi,
};
use kernel::{prelude::*, sync::Arc};

impl Listener for Fuse {
    fn stop(&self) {
        self.blow();
    }
}

enum Backing {
    Revocable(Subscription),
    /// No notifier watches these: a pin survives fork, reclaim and compaction.
    Host(Frames),
}

/// The part of an MR that lies in one region, adopted range or host mapping.
struct Part {
    backing: Backing,
    offsets: Extent,
    address: UserAddr,
    writable: bool,
}

pub(crate) struct Mr {
    /// An error is one for `dma_map` to return, since the core drops that of `acquire`.
    parts: Result<Few<Part>>,
    address: UserAddr,
    length: u64,
    _counted: Counted,
}

fn log_refusal(refusal: Refusal, address: UserAddr, length: u64) {
    if let Ok(shared) = Shared::get() {
        let event = Event::refusal(refusal, 0, address.get(), length);
        shared.registry.commons.refusals.push(event);
    }
}

impl Part {
    /// Whether something keeps a read-only MR from being made writable later. An IOMMU has the
    /// mapping's own rights, and a software NIC works only with our core.
    fn stays_read_only(&self, device: Option<&dma::Device>) -> bool {
        let is_guarded = |device: &dma::Device| match &self.backing {
            Backing::Revocable(subscription) => {
                guard::passes_iommu(device, &subscription.held().memory)
            }
            Backing::Host(_) => device.is_translated(),
        };
        peer_core::guards_rereg() || device.is_none_or(is_guarded)
    }
}

impl Client for Mr {
    fn all() -> &'static All<Self> {
        static ALL: All<Mr> = All::new();
        &ALL
    }

    /// The core drops our errno here and reports its own, so the cause goes to the log.
    fn acquire(address: UserAddr, length: u64, fuse: &Arc<Fuse>) -> Option<Self> {
        let parts = match resolve(address, length, fuse) {
            Ok(parts) => Ok(parts),
            Err(refusal) if refusal.errno == ERESTARTNOINTR => Err(ERESTARTNOINTR),
            // The GPU's own client comes next.
            Err(refusal) if refusal.code == uapi::PEERMEM_REFUSAL_GPU_MAPPING => return None,
            Err(refusal) => {
                log_refusal(refusal, address, length);
                return None;
            }
        };
        Some(Self {
            parts,
            address,
            length,
            _counted: counters::MRS.hold(1),
        })
    }

    fn map(&self, device: Option<&dma::Device>, writable: bool) -> Result<Mapped> {
        let parts = self.parts.as_ref().map_err(|error| *error)?;
        self.map_parts(parts, device, writable).map_err(|refusal| {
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
        parts: &Few<Part>,
        device: Option<&dma::Device>,
        writable: bool,
    ) -> Outcome<Mapped> {
        for part in parts.iter().filter(|part| !part.writable) {
            if writable {
                return Err(refusal::READ_ONLY.of(part.address));
            }
            if !part.stays_read_only(device) && !params::trust_rereg() {
                return Err(refusal::READ_ONLY_UNGUARDED.of(part.address));
            }
        }
        let mut mapper = Mapper::new(device, writable);
        for part in parts.iter() {
            // A rereg may add write access without telling us, which writable memory must honour.
            mapper.writable = writable || (part.writable && !peer_core::guards_rereg());
            match &part.backing {
                Backing::Revocable(subscription) => {
                    let memory = &subscription.held().memory;
                    device.map_or(Ok(()), |nic| drivers::check_stops(nic, memory))?;
                    mapper.add_revocable(subscription, part.offsets)?
                }
                Backing::Host(pages) => mapper.add_pinned(pages, part.offsets)?,
            }
        }
        let mapped = mapper.finish()?;
        if let Some(first) = parts.iter().next().filter(|_| device.is_some()) {
            drivers::check_walkable(&mapped, Some(first.address))?;
        }
        for part in parts.iter() {
            if let Backing::Revocable(subscription) = &part.backing {
                let (offset, length) = (part.offsets.start(), part.offsets.length());
                trace::register(subscription.held().id, false, offset, length);
            }
        }
        Ok(mapped)
    }
}

fn resolve(address: UserAddr, length: u64, fuse: &Arc<Fuse>) -> Outcome<Few<Part>> {
    let space = AddressSpace::current()?;
    let areas = survey(&space, range::touched_pages(address, length)?)?;
    let mut resolver = Resolver {
        parts: Few::new(),
        space,
        fuse,
    };
    for area in areas.into_elements() {
        match area.content {
            Content::Region(region, offset) => {
                let offsets = range::bytes(offset, area.span.length())?;
                resolver.add_revocable(
                    Held::Region(region),
                    offsets,
                    area.span.start(),
                    area.writable,
                )?;
            }
            Content::Foreign => resolver.add_foreign(&*Shared::get()?, area.span)?,
            Content::Host | Content::Unmapped => resolver.add_host(area.span, area.writable)?,
        }
    }
    Ok(resolver.parts)
}

/// Splits `range` by mapping, and declines it before anything is pinned if it cannot be ours.
fn survey(space: &AddressSpace, range: Extent<UserAddr>) -> Outcome<Few<Area>> {
    let mut areas = Few::new();
    let locked = space.lock()?;
    for area in Area::all_in(&locked, range) {
        // Adoption checks that too, once it knows that the mapping is no GPU's.
        if !matches!(area.content, Content::Foreign) {
            area.check_readable()?;
        }
        areas.push(area)?;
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
    parts: Few<Part>,
    space: AddressSpace,
    fuse: &'a Arc<Fuse>,
}

impl Resolver<'_> {
    fn add_revocable(
        &mut self,
        held: Held,
        offsets: Extent,
        address: UserAddr,
        writable: bool,
    ) -> Outcome {
        // The mapper would cover less than the MR, and the NIC would go by a short table.
        if offsets.end() > held.length {
            return Err(refusal::UNMAPPED.of(address));
        }
        let part = Part {
            writable: writable && held.writable,
            backing: Backing::Revocable(Subscription::for_mr(held, self.fuse.clone())?),
            offsets,
            address,
        };
        Ok(self.parts.push(part)?)
    }

    fn add_foreign(&mut self, shared: &Shared, span: Extent<UserAddr>) -> Outcome {
        let mut rest = Some(span);
        while let Some(range) = rest {
            task::pause_point()?;
            let (taken, adopted, offsets) = match shared.adoptions.lookup(&self.space, range) {
                Lookup::Adopted(taken, adopted, offsets) => (taken, adopted, offsets),
                Lookup::Nobody(taken) => {
                    let adopted = adopt(&shared.registry, &self.space, taken, Purpose::Mr)?;
                    (taken, adopted, range::bytes(0, taken.length())?)
                }
            };
            // An adopted range has the rights of its mapping, and dies if those change.
            self.add_revocable(Held::Adopted(adopted), offsets, taken.start(), true)?;
            rest = Extent::between(taken.end(), range.end());
        }
        Ok(())
    }

    /// The MR's access is not known yet, so the pages are pinned for writing where that works. It
    /// does not for a shared mapping of a disk file, which a read-only MR may still have.
    fn add_host(&mut self, span: Extent<UserAddr>, writable: bool) -> Outcome {
        let pin = |writable| PinnedPages::new(span, writable);
        let pages = match pin(writable) {
            Err(EFAULT) if writable => pin(false),
            pinned => pinned,
        }
        .map_err(|error| refusal::PIN_FAILED.of(span.start()).unless_transient(error))?;
        let writable = pages.is_writable();
        let part = Part {
            backing: Backing::Host(pages.into_frames()?),
            offsets: range::bytes(0, span.length())?,
            address: span.start(),
            writable,
        };
        Ok(self.parts.push(part)?)
    }
}
