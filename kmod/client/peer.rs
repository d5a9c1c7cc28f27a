// SPDX-License-Identifier: GPL-2.0

//! The peer route: `ibv_reg_mr` on a pointer that the RDMA core could not pin.
//!
//! All that needs `mmap_lock` happens in `acquire`. Later steps run under a lock of the core that
//! `munmap` takes, through our notifier, while it holds `mmap_lock`.

use super::{facts, long_runs};
use crate::{
    address::UserAddr,
    admit::{self, Denial, Device, Keeper, Policy},
    counters::{self, Counted},
    extent::{Extent, Position},
    few::Few,
    globals::Globals,
    memory::{Kind, Memory},
    range,
    refusal::{self, Outcome, Refusal},
    region::{Event, Grant, Held, Listener, Reach, Subscription, Table},
    source::{
        adopt::{
            adoptions::Lookup,
            making::{adopt, Purpose},
        },
        vma_part::{Content, VmaPart},
    },
    sys::{
        dma::{self, sg::Mapped},
        memory::{
            cache::Cache,
            pages::{PinnedPages, ProcessPages},
        },
        mm::AddressSpace,
        peer::{invalidator::MrInvalidator, All, Client},
        task, trace,
    },
    uapi,
};
use kernel::{prelude::*, sync::Arc};

enum Backing {
    Revocable(Subscription),
    /// No notifier watches these: a pin survives fork, reclaim and compaction.
    Host(ProcessPages),
}

/// The part of an MR that lies in one region, adopted range or host mapping.
struct Part {
    /// `None` if it goes on where the last part ended, as in a ring.
    backing: Option<Backing>,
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
    if let Ok(globals) = Globals::get() {
        let event = Event::refusal(refusal, 0, address.get(), length);
        globals.registry.services.refusals.push(event);
    }
}

impl Part {
    fn grant(
        &self,
        backing: &Backing,
        device: Option<&dma::Device>,
        writable: bool,
        policy: Policy,
    ) -> Outcome<Grant> {
        let client = admit::Client::Mr { writable };
        let plan = |memory: &Memory, facts| {
            let device = device.map_or(Device::Cpu, |it| facts::of_device(it, memory, client));
            admit::admit(facts, device, client, policy).map_err(|denial| self.refusal(denial))
        };
        match backing {
            Backing::Revocable(subscription) => {
                let held = subscription.held();
                held.check_usable()?;
                let plan = plan(&held.memory, facts::of_held(held, self.writable))?;
                Grant::new(subscription, self.offsets, device.into(), plan)
            }
            Backing::Host(pages) => {
                let ram = Memory::new(Kind::Ram, Cache::WriteBack);
                let plan = plan(&ram, facts::of_memory(&ram, Keeper::Pin, self.writable))?;
                Grant::of_pages(pages, self.offsets, device.into(), plan)
            }
        }
    }

    fn refusal(&self, denial: Denial) -> Refusal {
        match denial {
            Denial::ReadOnly | Denial::ReadOnlyUnguarded => Refusal::from(denial).of(self.address),
            _ => denial.into(),
        }
    }
}

impl Client for Mr {
    fn all() -> &'static All<Self> {
        static ALL: All<Mr> = All::new();
        &ALL
    }

    /// The core drops our errno here and reports its own, so the cause goes to the log.
    fn acquire(address: UserAddr, length: u64, invalidator: &Arc<MrInvalidator>) -> Option<Self> {
        let parts = match resolve(address, length, invalidator) {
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
            _counted: counters::MRS.hold(counters::One),
        })
    }

    fn map(&self, device: Option<&dma::Device>, writable: bool) -> Result<Mapped> {
        let parts = self.parts.as_ref().map_err(|error| *error)?;
        map_parts(parts, device, writable).map_err(|refusal| {
            log_refusal(refusal, self.address, self.length);
            match refusal.errno {
                errno @ (EHOSTUNREACH | ENOMEM | EINTR) => errno,
                // As for host memory that cannot be had.
                _ => EFAULT,
            }
        })
    }
}

/// The first part always has a backing of its own.
fn with_backings(parts: &Few<Part>) -> impl Iterator<Item = (&Backing, &Part)> {
    parts.iter().scan(None, |last, part| {
        *last = part.backing.as_ref().or(*last);
        Some(((*last)?, part))
    })
}

fn map_parts(parts: &Few<Part>, device: Option<&dma::Device>, writable: bool) -> Outcome<Mapped> {
    let (mut table, policy) = (Table::new(), facts::policy());
    for (backing, part) in with_backings(parts) {
        table.push(part.grant(backing, device, writable, policy)?)?;
    }
    let mapped = table.finish()?;
    if let Some(first) = parts.iter().next().filter(|_| device.is_some()) {
        long_runs::check_walkable(&mapped, Some(first.address))?;
    }
    let mut so_far: Option<Extent> = None;
    for (backing, part) in with_backings(parts) {
        if let Backing::Revocable(subscription) = backing {
            let (offset, length) = (part.offsets.start(), part.offsets.length());
            trace::register(subscription.held().id, false, offset, length);
            let before = so_far.filter(|_| part.backing.is_none());
            let longer = before.and_then(|it| it.joined(part.offsets.moved_to(it.end())?));
            let offsets = *so_far.insert(longer.unwrap_or(part.offsets));
            subscription.describe(Reach::new(offsets, writable, device));
        }
    }
    Ok(mapped)
}

fn resolve(address: UserAddr, length: u64, invalidator: &Arc<MrInvalidator>) -> Outcome<Few<Part>> {
    let space = AddressSpace::current()?;
    let areas = survey(&space, range::touched_pages(address, length)?)?;
    let mut resolver = Resolver {
        parts: Few::new(),
        next: None,
        space,
        invalidator,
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
            Content::Foreign => resolver.add_foreign(&*Globals::get()?, area.span)?,
            Content::Host | Content::Unmapped => resolver.add_host(area.span, area.writable)?,
        }
    }
    Ok(resolver.parts)
}

/// Splits `range` by mapping, and declines it before anything is pinned if it cannot be ours.
fn survey(space: &AddressSpace, range: Extent<UserAddr>) -> Outcome<Few<VmaPart>> {
    let mut areas = Few::new();
    let locked = space.lock()?;
    for area in VmaPart::all_in(&locked, range) {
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
    /// The region and the offset that would continue the last part.
    next: Option<(u64, u64)>,
    space: AddressSpace,
    invalidator: &'a Arc<MrInvalidator>,
}

impl Resolver<'_> {
    fn add_revocable(
        &mut self,
        held: Held,
        offsets: Extent,
        address: UserAddr,
        writable: bool,
    ) -> Outcome {
        // The grant would cover less than the MR, and the NIC would go by a short table.
        if offsets.end() > held.length {
            return Err(refusal::UNMAPPED.of(address));
        }
        let continues = self.next == Some((held.id, offsets.start()));
        self.next = offsets
            .end()
            .checked_rem(held.length)
            .map(|at| (held.id, at));
        let writable = writable && held.writable;
        let subscribe = || Subscription::new(held, Listener::Mr(self.invalidator.clone()), None);
        let part = Part {
            writable,
            backing: (!continues)
                .then(subscribe)
                .transpose()?
                .map(Backing::Revocable),
            offsets,
            address,
        };
        Ok(self.parts.push(part)?)
    }

    fn add_foreign(&mut self, globals: &Globals, span: Extent<UserAddr>) -> Outcome {
        let mut rest = Some(span);
        while let Some(range) = rest {
            task::pause_point()?;
            let (taken, adopted, offsets) = match globals.adoptions.lookup(&self.space, range) {
                Lookup::Adopted(taken, adopted, offsets) => (taken, adopted, offsets),
                Lookup::Nobody(taken) => {
                    let adopted = adopt(&globals.registry, &self.space, taken, Purpose::Mr)?;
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
        self.next = None;
        let part = Part {
            backing: Some(Backing::Host(pages.into_pages()?)),
            offsets: range::bytes(0, span.length())?,
            address: span.start(),
            writable,
        };
        Ok(self.parts.push(part)?)
    }
}
