// SPDX-License-Identifier: GPL-2.0

//! The dma-buf route: `ibv_reg_dmabuf_mr`, or any other importer.

use crate::{
    counters::{self, Counted},
    map::Mapper,
    range,
    refusal::{self, Outcome, Refusal},
    region::{Event, Listener, Region, Subscription},
    sys::{
        anchor::Anchor,
        dma,
        dmabuf::{self, Exporter, Importer},
        file::NewFile,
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

struct Export {
    subscription: Subscription,
    region: Arc<Region>,
    pinned: bool,
    _counted: Counted,
}

/// The caller has checked that its handle may write: importers ignore the mode of a dma-buf.
pub(crate) fn export(region: &Arc<Region>, pinned: bool) -> Outcome<NewFile> {
    let recall = Recall::new()?;
    let export = Export {
        subscription: Subscription::for_dmabuf(region, pinned, recall.clone())?,
        region: region.clone(),
        pinned,
        _counted: counters::DMABUFS.hold(1),
    };
    Ok(dmabuf::export(export, recall)?)
}

impl Export {
    fn admit(&self, importer: Importer) -> Outcome<Tenure> {
        self.region.check_live()?;
        let revocable = match importer.pci_class {
            Some(class) if GPU_CLASSES.contains(&class) => Err(refusal::IMPORTER_IS_GPU.of(class)),
            _ if !importer.revocable => Err(refusal::IMPORTER_NOT_REVOCABLE),
            _ => Ok(()),
        };
        let tenure = match revocable {
            Ok(()) => Tenure::Revocable,
            Err(_) if self.pinned => Tenure::Pinning,
            Err(refusal) => return Err(refusal),
        };
        if !importer.peer_to_peer && !self.region.memory.is_ram() {
            return Err(refusal::IMPORTER_NO_P2P);
        }
        Ok(tenure)
    }

    fn map_all(&self, device: &dma::Device) -> Outcome<Mapped> {
        let mut mapper = Mapper::new(Some(device), true);
        mapper.add_revocable(&self.subscription, range::bytes(0, self.length())?)?;
        let mapped = mapper.finish()?;
        trace::register(self.region.id, true, 0, self.length());
        Ok(mapped)
    }

    /// Logs the cause, since the importer passes on an errno at best.
    fn report(&self, refusal: Refusal) -> Error {
        let event = Event::refusal(refusal, self.region.id, 0, self.length());
        self.region.commons.refusals.push(event);
        match refusal.code {
            // What importers know from VFIO.
            uapi::PEERMEM_REFUSAL_REVOKED => ENODEV,
            _ => refusal.errno,
        }
    }
}

impl Exporter for Export {
    fn anchor(&self) -> &Anchor {
        self.region.anchor()
    }

    fn length(&self) -> u64 {
        self.region.length
    }

    fn attach(&self, importer: Importer) -> Result<Tenure> {
        self.admit(importer).map_err(|refusal| self.report(refusal))
    }

    fn allow_pinning(&self) -> Result {
        if !self.pinned {
            return Err(self.report(refusal::IMPORTER_NOT_REVOCABLE));
        }
        Ok(())
    }

    fn map(&self, device: &dma::Device) -> Result<Mapped> {
        self.map_all(device).map_err(|refusal| self.report(refusal))
    }

    fn mmap(&self, vma: &VmaNew) -> Result {
        Region::mmap(&self.region, vma, true)
    }
}
