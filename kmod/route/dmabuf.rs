// SPDX-License-Identifier: GPL-2.0

//! The dma-buf route: `ibv_reg_dmabuf_mr`, or any other importer.

use crate::{
    counters::{self, Counted},
    map::{Mapper, Mapping},
    memory,
    refusal::{self, Outcome, Refusal},
    region::{Event, Held, Listener, Subscription, Usage},
    sys::{
        anchor::Anchor,
        dma,
        dmabuf::{self, Exporter, Importer, Recall},
        file::NewFile,
        sg::SgTable,
        trace,
    },
};
use kernel::{mm::virt::VmaNew, prelude::*, sync::Arc};

impl Listener for Recall {
    fn stop(&self) {
        self.recall();
    }
}

struct Export {
    subscription: Subscription,
    pinned: bool,
    _counted: Counted,
}

/// The caller has checked that its handle may write: importers ignore the mode of a dma-buf.
pub(crate) fn export(held: &Arc<Held>, pinned: bool) -> Outcome<NewFile> {
    if pinned && !held.memory.is_ram() {
        return Err(refusal::PINNED_BAR);
    }
    let usage = if pinned {
        Usage::PinnedDmaBuf
    } else {
        Usage::DmaBuf
    };
    let recall = Recall::new()?;
    let export = Export {
        subscription: Subscription::new(held.clone(), usage, recall.clone())?,
        pinned,
        _counted: counters::DMABUFS.hold(1),
    };
    Ok(dmabuf::export(export, recall)?)
}

impl Export {
    fn held(&self) -> &Arc<Held> {
        self.subscription.held()
    }

    fn admit(&self, importer: Importer) -> Outcome {
        self.held().check_live()?;
        if !importer.revocable && !self.pinned {
            return Err(refusal::IMPORTER_NOT_REVOCABLE);
        }
        if !importer.peer_to_peer && !self.held().memory.is_ram() {
            return Err(refusal::IMPORTER_NO_P2P);
        }
        Ok(())
    }

    fn map_all(&self, device: &dma::Device) -> Outcome<(Mapping, SgTable)> {
        let mut mapper = Mapper::new(Some(device), true);
        mapper.add_region(self.held(), memory::bytes(0, self.length())?)?;
        let mapped = mapper.finish()?;
        trace::register(self.held().id, true, 0, self.length());
        Ok(mapped)
    }

    /// Logs the cause, since the importer passes on an errno at best.
    fn report(&self, refusal: Refusal) -> Error {
        let event = Event::refusal(refusal, self.held().id, 0, self.length());
        self.held().registry.refusals.push(event);
        match refusal.code {
            // What importers know from VFIO.
            crate::uapi::PEERMEM_REFUSAL_REVOKED => ENODEV,
            _ => refusal.errno,
        }
    }
}

impl Exporter for Export {
    type Mapping = Mapping;

    fn anchor(&self) -> Option<&Anchor> {
        self.held().anchor.as_ref()
    }

    fn length(&self) -> u64 {
        self.held().length()
    }

    fn attach(&self, importer: Importer) -> Result {
        self.admit(importer).map_err(|refusal| self.report(refusal))
    }

    fn map(&self, device: &dma::Device) -> Result<(Mapping, SgTable)> {
        self.map_all(device).map_err(|refusal| self.report(refusal))
    }

    fn mmap(&self, vma: &VmaNew) -> Result {
        Held::mmap(self.held(), vma, true)
    }
}
