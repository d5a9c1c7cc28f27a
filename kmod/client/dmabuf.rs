// SPDX-License-Identifier: GPL-2.0

//! The dma-buf route: `ibv_reg_dmabuf_mr`, or any other importer.

use super::{facts, long_runs};
use crate::{
    admit::{self, Abilities, Client, Stop},
    counters::{self, Counted},
    extent::Extent,
    refusal::{self, Outcome, Refusal},
    region::{Ending, Event, Grant, Held, Listener, Reach, Region, Subscription},
    rights::Rights,
    sys::{
        compat,
        dma::{cache_sync::Target, sg::Mapped},
        dmabuf::{
            self,
            invalidator::{Attachment, DmaBufInvalidator, ImporterKind},
            Exporter, Importer,
        },
        fs::file::NewFile,
        memory::linear::LinearView,
        mm::{self, cpu_access::CpuAccess},
        trace,
    },
    uapi,
};
use kernel::{mm::virt::VmaNew, prelude::*};

/// What a dma-buf has of a region or an adopted range. The caller vouches for the rights.
pub(crate) struct Terms {
    /// Whole pages.
    pub(crate) offsets: Extent,
    /// Whether the offsets may go round the memory once more.
    pub(crate) ring: bool,
    pub(crate) writable: bool,
    pub(crate) pinned: bool,
}

struct Export {
    /// Before the subscription, whose end may complete a revocation.
    linear_view: Option<LinearView>,
    subscription: Subscription,
    terms: Terms,
    _counted: Counted,
}

pub(crate) fn export(held: Held, terms: Terms) -> Outcome<NewFile> {
    held.check_contains(terms.offsets, terms.ring)?;
    let memory = facts::of_held(&held, terms.writable);
    admit::may_export(memory, terms.pinned, facts::policy())?;
    let invalidator = DmaBufInvalidator::new()?;
    let listener = match (&held, terms.pinned) {
        (Held::Adopted(_), _) => Listener::AdoptedDmaBuf,
        (Held::Region(_), true) => Listener::PinnedDmaBuf,
        (Held::Region(_), false) => Listener::DmaBuf,
    };
    let reach = Reach::new(terms.offsets, terms.writable, None);
    let subscription = Subscription::new(held, listener(invalidator.clone()), Some(reach))?;
    // A kernel address or a page can be neither taken back nor made read-only.
    let linear_view = match terms.pinned && terms.writable {
        true => Some(subscription.held().region()?.linear_view(terms.offsets)?),
        false => None,
    };
    let export = Export {
        linear_view,
        subscription,
        terms,
        _counted: counters::DMABUFS.hold(counters::One),
    };
    Ok(dmabuf::export(export, invalidator)?)
}

impl Export {
    fn held(&self) -> &Held {
        self.subscription.held()
    }

    /// Puts the facts about `importer` to a rule.
    fn ask<T>(
        &self,
        importer: &Importer,
        rule: fn(admit::Memory, admit::Device, Client, admit::Policy) -> Result<T, admit::Denial>,
    ) -> Outcome<T> {
        let offers = Abilities {
            revocable: importer.revocable,
            dynamic: importer.dynamic,
            peer_to_peer: importer.peer_to_peer,
        };
        let (held, pinned) = (self.held(), self.terms.pinned);
        let client = Client::Importer { offers, pinned };
        let device = facts::of_device(&importer.device, &held.memory, client);
        let memory = facts::of_held(held, self.terms.writable);
        Ok(rule(memory, device, client, facts::policy())?)
    }

    fn kind_of(&self, importer: &Importer) -> Outcome<ImporterKind> {
        Ok(match self.ask(importer, admit::how_to_stop)? {
            Stop::Never => ImporterKind::Pinning,
            Stop::Iommu { tell_driver: false } => ImporterKind::Cut,
            Stop::Driver | Stop::DriverLater | Stop::Iommu { .. } => ImporterKind::Revocable,
        })
    }

    fn list(&self, importer: &Importer) -> Outcome<(ImporterKind, Option<Subscription>)> {
        self.held().check_live()?;
        let kind = self.kind_of(importer)?;
        let reach = Reach::new(
            self.terms.offsets,
            self.terms.writable,
            Some(&importer.device),
        );
        let listed = Subscription::new(self.held().clone(), Listener::Importer, Some(reach))?;
        Ok((kind, Some(listed)))
    }

    fn grant(&self, mut importer: Importer, kind: ImporterKind) -> Outcome<(Mapped, Ending)> {
        if kind != ImporterKind::Latecomer {
            self.held().check_usable()?;
        }
        // It may have shown since it attached that it pins.
        importer.revocable = kind == ImporterKind::Revocable;
        let (plan, offsets) = (self.ask(&importer, admit::admit)?, self.terms.offsets);
        let target = Some(&importer.device).into();
        let table = Grant::new(&self.subscription, offsets, target, plan)?.into_table()?;
        match long_runs::check_walkable(&table.0, None) {
            Err(refusal) if facts::gpu_class(&importer.device).is_none() => return Err(refusal),
            _ => trace::register(self.held().id, true, offsets.start(), offsets.length()),
        }
        Ok(table)
    }

    /// Logs the cause, since the importer passes on an errno at best.
    fn report(&self, refusal: Refusal) -> Error {
        let event = Event::refusal(refusal, self.held().id, 0, self.length());
        self.held().services.refusals.push(event);
        match refusal.code {
            // What importers know from VFIO.
            uapi::PEERMEM_REFUSAL_REVOKED => ENODEV,
            _ => refusal.errno,
        }
    }
}

impl Exporter for Export {
    type Attached = Option<Subscription>;
    type Ending = Ending;

    fn cpu_access(&self) -> Option<&CpuAccess> {
        self.held().region().ok().map(|region| region.cpu_access())
    }

    fn linear_view(&self) -> Option<&LinearView> {
        self.linear_view.as_ref()
    }

    fn length(&self) -> u64 {
        self.terms.offsets.length()
    }

    fn is_writable(&self) -> bool {
        self.terms.writable
    }

    fn attach(&self, importer: Importer) -> Result<(ImporterKind, Self::Attached)> {
        // videobuf2 never lets go of a dma-buf that it has failed to attach to, so it is refused when
        // it maps. A display may never map.
        let may_be_camera = !importer.dynamic && facts::gpu_class(&importer.device).is_none();
        let (kind, listed) = match self.list(&importer).map_err(|refusal| self.report(refusal)) {
            // An older core maps at once, so that would leak the region. Its memory is still there.
            Err(ENODEV)
                if may_be_camera && compat::MAPS_AT_ATTACH && self.linear_view.is_some() =>
            {
                (ImporterKind::Latecomer, None)
            }
            Err(error) if may_be_camera => return Ok((ImporterKind::Refused(error), None)),
            verdict => verdict?,
        };
        // Capture drivers that have a mapping do not check whether `vmap` has failed.
        let view = self.linear_view.as_ref().filter(|_| !importer.dynamic);
        match view.map(LinearView::prepare) {
            Some(Err(error)) => Ok((ImporterKind::Refused(error), listed)),
            _ => Ok((kind, listed)),
        }
    }

    /// An older kernel's importer shows that it cannot let go only by pinning.
    fn pin(&self, mut importer: Importer, before: &Attachment) -> Result<ImporterKind> {
        if before.kind != ImporterKind::Revocable || before.pins != compat::HARMLESS_PINS {
            return Ok(before.kind);
        }
        importer.revocable = false;
        let kind = match self.kind_of(&importer) {
            // No revocation would cut what it has mapped already.
            Ok(ImporterKind::Cut) if before.is_mapped() => Err(refusal::IMPORTER_NOT_REVOCABLE),
            verdict => verdict,
        };
        kind.map_err(|refusal| self.report(refusal))
    }

    fn map(&self, importer: Importer, kind: ImporterKind) -> Result<(Mapped, Ending)> {
        if let ImporterKind::Refused(error) = kind {
            return Err(error);
        }
        let mapped = self.grant(importer, kind);
        mapped.map_err(|refusal| match refusal.code {
            // mlx5 asks again whenever a peer touches a revoked MR, which is no registration.
            uapi::PEERMEM_REFUSAL_REVOKED => ENODEV,
            _ => self.report(refusal),
        })
    }

    /// The dma-buf core has checked that the mapping lies within the export.
    fn mmap(&self, vma: &VmaNew) -> Result {
        let region = self.held().region().map_err(|_| ENODEV)?;
        mm::skip(vma, self.terms.offsets.start());
        Region::mmap(region, vma, Rights::access(self.terms.writable))
    }

    fn sync(&self, target: Target) -> Result {
        match self
            .held()
            .region()
            .ok()
            .filter(|region| region.needs_sync())
        {
            Some(_) if target == Target::Cpu && !self.terms.writable => Err(EACCES),
            Some(region) => Ok(region.sync(self.terms.offsets, target)?),
            None => Ok(()),
        }
    }
}
