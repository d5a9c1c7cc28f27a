// SPDX-License-Identifier: GPL-2.0

//! The dma-buf route: `ibv_reg_dmabuf_mr`, or any other importer.

use crate::{
    allocation::charged,
    counters::{self, Counted},
    extent::Extent,
    map::{drivers, guard::Duty, Mapper},
    refusal::{self, Outcome, Refusal},
    region::{Adopted, Event, Held, Listener, Region, Subscription, Tie},
    sys::{
        anchor::Anchor,
        compat,
        cut::Cut,
        dma::{self, DeviceName},
        dmabuf::{self, Exporter, Importer},
        file::NewFile,
        linear::LinearView,
        maintenance::Target,
        mm, pci,
        recall::{Recall, Tenure},
        sg::Mapped,
        trace,
    },
    uapi,
};
use kernel::{mm::virt::VmaNew, prelude::*, sync::Arc};

/// The PCI base classes of displays and of processing accelerators. Their drivers offer to be
/// invalidated, but take it for a move: xe does not unmap, and amdgpu pins what it scans out.
const GPU_CLASSES: [u8; 2] = [0x03, 0x12];

fn gpu_class(device: &dma::Device) -> Option<u8> {
    let class = pci::Device::nearest(device)?.base_class();
    GPU_CLASSES.contains(&class).then_some(class)
}

impl Listener for Recall {
    fn stop(&self) {
        self.invalidate();
    }

    fn wait_until_stopped(&self) {
        self.drain();
    }

    fn pinning_mappings(&self) -> usize {
        self.pinning_mappings()
    }
}

/// The recall of an adopted range, whose revocation must not take the dma-buf's lock.
struct LateRecall(Arc<Recall>);

impl Listener for LateRecall {
    fn stop(&self) {
        self.0.invalidate_later();
    }
}

impl Listener for Cut {
    fn stop(&self) {
        self.cut();
    }
}

/// An importer, for the list of holders. The recall is what stops it.
struct Importing(DeviceName);

impl Listener for Importing {
    fn stop(&self) {}

    fn device_name(&self) -> DeviceName {
        self.0
    }
}

/// What a dma-buf has of a region or an adopted range. The caller vouches for the rights.
pub(crate) struct Terms {
    /// Whole pages.
    pub(crate) offsets: Extent,
    /// Whether the offsets may go round the memory once more.
    pub(crate) ring: bool,
    pub(crate) writable: bool,
    pub(crate) pinned: bool,
}

/// How a revocation ends one mapping.
enum Ending<'a> {
    /// It waits for the importer, or is held up by a pinned export.
    Importer,
    Iommu,
    /// The importer is told a moment after the mapping has changed, which does no harm to a BAR.
    ImporterLater(&'a Arc<Adopted>),
}

struct Export {
    /// Before the subscription, whose end may complete a revocation.
    linear_view: Option<LinearView>,
    subscription: Subscription,
    listener: Arc<dyn Listener>,
    terms: Terms,
    _counted: Counted,
}

pub(crate) fn export(held: Held, terms: Terms) -> Outcome<NewFile> {
    held.check_contains(terms.offsets, terms.ring)?;
    if matches!(&held, Held::Adopted(adopted) if adopted.tie == Tie::Strict) {
        Duty::Cut.check(&held.memory, None, refusal::ADOPTED)?;
    }
    if !terms.writable {
        Duty::BlockWrites.check(&held.memory, None, refusal::EXPORT_READ_ONLY)?;
    }
    let recall = Recall::new()?;
    let listener: Arc<dyn Listener> = match held {
        Held::Region(_) => recall.clone(),
        Held::Adopted(_) => Arc::new(LateRecall(recall.clone()), charged())?,
    };
    let subscription = Subscription::for_dmabuf(held, terms.pinned, listener.clone())?;
    // A kernel address can be neither taken back nor made read-only.
    let linear_view = match terms.pinned && terms.writable {
        true => Some(subscription.held().region()?.linear_view(terms.offsets)?),
        false => None,
    };
    let export = Export {
        linear_view,
        subscription,
        listener,
        terms,
        _counted: counters::DMABUFS.hold(1),
    };
    Ok(dmabuf::export(export, recall)?)
}

impl Export {
    fn held(&self) -> &Held {
        self.subscription.held()
    }

    fn admit(&self, importer: Importer) -> Outcome<Tenure> {
        self.held().check_live()?;
        let tenure = match gpu_class(&importer.device) {
            None if importer.revocable && drivers::can_be_told(&importer.device) => {
                Tenure::Revocable
            }
            None if self.terms.pinned && self.linear_view.is_none() && !importer.dynamic => {
                return Err(refusal::EXPORT_READ_ONLY.of(uapi::PEERMEM_MISSING_DMA_ONLY));
            }
            _ if self.terms.pinned => Tenure::Pinning,
            None if importer.dynamic => Tenure::Cut,
            // Some of the others, such as the network stack, keep a mapping after its device has gone.
            None => return Err(refusal::IMPORTER_NOT_REVOCABLE),
            Some(class) => return Err(refusal::IMPORTER_IS_GPU.of(class)),
        };
        self.ending(&importer.device, tenure)?;
        if !importer.peer_to_peer && !self.held().memory.is_ram() {
            return Err(refusal::IMPORTER_NO_P2P);
        }
        Ok(tenure)
    }

    /// Refuses a device whose access nothing could end, or keep read-only.
    fn ending(&self, device: &dma::Device, tenure: Tenure) -> Outcome<Ending<'_>> {
        let check = |duty: Duty, refusal| duty.check(&self.held().memory, Some(device), refusal);
        let cut = |refusal| check(Duty::Cut, refusal).map(|()| Ending::Iommu);
        if !self.terms.writable {
            check(Duty::BlockWrites, refusal::EXPORT_READ_ONLY)?;
        }
        match (self.held(), tenure) {
            (_, Tenure::Cut) => cut(refusal::IMPORTER_NOT_REVOCABLE),
            (Held::Region(_), _) => Ok(Ending::Importer),
            (Held::Adopted(adopted), _) => match adopted.tie {
                Tie::Strict => cut(refusal::ADOPTED),
                Tie::Loose => cut(refusal::ADOPTED).or(Ok(Ending::ImporterLater(adopted))),
                Tie::None => Ok(Ending::ImporterLater(adopted)),
            },
        }
    }

    fn map_all(
        &self,
        device: &dma::Device,
        tenure: Tenure,
    ) -> Outcome<(Mapped, Option<Subscription>)> {
        let offsets = self.terms.offsets;
        // Before the mapper, so that a failure ends the mapping first.
        let mut ticket = None;
        let mut mapper = Mapper::new(Some(device), self.terms.writable);
        if !self.terms.writable {
            mapper.insist_on_iommu();
        }
        match self.ending(device, tenure)? {
            Ending::Importer if tenure == Tenure::Latecomer => {
                mapper.add_kept(self.held(), self.linear_view.as_ref().ok_or(EINVAL)?)?
            }
            Ending::Importer => mapper.add_revocable(&self.subscription, offsets)?,
            Ending::Iommu => {
                let cut = Cut::new()?;
                let subscription = Subscription::for_cut(self.held().clone(), cut.clone())?;
                mapper.add_cuttable((ticket.insert(subscription), &cut), offsets)?;
            }
            Ending::ImporterLater(adopted) => {
                let subscription = Subscription::for_lingering(adopted, self.listener.clone())?;
                mapper.add_revocable(ticket.insert(subscription), offsets)?;
            }
        }
        let mapped = mapper.finish()?;
        drivers::check_walkable(&mapped, None)
            .or_else(|refusal| gpu_class(device).map(drop).ok_or(refusal))?;
        trace::register(self.held().id, true, offsets.start(), offsets.length());
        Ok((mapped, ticket))
    }

    /// Logs the cause, since the importer passes on an errno at best.
    fn report(&self, refusal: Refusal) -> Error {
        let event = Event::refusal(refusal, self.held().id, 0, self.length());
        self.held().commons.refusals.push(event);
        match refusal.code {
            // What importers know from VFIO.
            uapi::PEERMEM_REFUSAL_REVOKED => ENODEV,
            _ => refusal.errno,
        }
    }
}

impl Exporter for Export {
    type Ticket = Option<Subscription>;

    fn anchor(&self) -> Option<&Anchor> {
        self.held().region().ok().map(|region| region.anchor())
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

    fn attach(&self, importer: Importer) -> Result<(Tenure, Self::Ticket)> {
        // videobuf2 never lets go of a dma-buf that it has failed to attach to, so it is refused when
        // it maps. A display may never map.
        let may_be_camera = !importer.dynamic && gpu_class(&importer.device).is_none();
        let name = importer.device.name();
        let listed = self.admit(importer).and_then(|tenure| {
            let listener = Arc::new(Importing(name), charged())?;
            Ok((
                tenure,
                Some(Subscription::for_importer(self.held().clone(), listener)?),
            ))
        });
        match listed.map_err(|refusal| self.report(refusal)) {
            // An older core maps at once, so that would leak the region. Its memory is still there.
            Err(ENODEV)
                if may_be_camera && compat::MAPS_AT_ATTACH && self.linear_view.is_some() =>
            {
                Ok((Tenure::Latecomer, None))
            }
            Err(error) if may_be_camera => Ok((Tenure::Refused(error), None)),
            verdict => verdict,
        }
    }

    /// Only a kernel that cannot cut learns so late that an importer pins.
    fn allow_pinning(&self) -> Result {
        if !self.terms.pinned {
            let missing = uapi::PEERMEM_MISSING_KERNEL;
            return Err(self.report(refusal::IMPORTER_NOT_REVOCABLE.of(missing)));
        }
        Ok(())
    }

    fn map(&self, device: &dma::Device, tenure: Tenure) -> Result<(Mapped, Self::Ticket)> {
        let mapped = self.map_all(device, tenure);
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
        Region::mmap(region, vma, self.terms.writable)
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
