// SPDX-License-Identifier: MIT OR Apache-2.0

//! The operations that export an address range.

use super::Thread;
use crate::edu::Importer;
use crate::stress::life::{Life, judge};
use crate::stress::part::Part;
use crate::stress::scoreboard::{Event, Scoreboard};
use crate::stress::view::{SoftMr, View};
use crate::support::*;
use anyhow::Result;
use peermem_verbs::{Access, MemoryRegion};
use std::os::fd::AsFd;
use std::sync::Arc;

impl Thread {
    /// An export cannot span several parts, so each gets a view of its own.
    fn view_of(&self, part: Arc<Part>) -> Result<Option<Arc<View>>> {
        Ok(View::new(vec![part], &self.worker.control)?.map(Arc::new))
    }

    fn export_and_register(&self, map: &Mmap) -> Result<MemoryRegion> {
        let (domain, export) = (&self.nic.domain, map.export(0, map.length())?);
        let place = (export.dmabuf.as_fd(), export.offset);
        // SAFETY: no reference points into an `Mmap`.
        Ok(unsafe {
            MemoryRegion::register_dmabuf(
                domain,
                place,
                map.as_ptr(),
                map.length(),
                Access::READ_WRITE,
            )
        }?)
    }

    pub(super) fn register_dmabuf(&mut self) -> Result<Option<()>> {
        let (worker, link) = (&self.worker, || Scoreboard::get().link());
        let part = or_nothing!(worker.regions.pick(&mut self.random));
        let view = or_nothing!(self.view_of(part)?);
        if let Some(mr) = worker.register(&view, link, || self.export_and_register(&view.map))? {
            worker.mrs.add(Arc::new(SoftMr::new(mr, view)));
        }
        Ok(Some(()))
    }

    /// Such an export outlives its mapping, and only its device's events end it.
    pub(super) fn export_mapped_bar(&mut self) -> Result<Option<()>> {
        let part = Arc::new(or_nothing!(Part::any_mapped_bar(
            &self.worker.places,
            &mut self.random
        )?));
        let view = or_nothing!(self.view_of(Arc::clone(&part))?);
        let life = || part.device_life().max(Scoreboard::get().link());
        let mr = judge(
            || life().at_most_ending(),
            || self.export_and_register(&view.map),
        )?;
        let mr = or_nothing!(mr.filter(|_| view.has_its_devices()));
        drop(view);
        judge(life, || Ok(self.nic.write(mr.remote(0), &part.bytes)?))?;
        if let Some(read) = judge(life, || {
            Ok(self.nic.read(mr.remote(0), part.bytes.len())?)
        })? {
            assert_bytes(&read, &part.bytes);
        }
        Ok(Some(()))
    }

    /// An importer that is never told goes on writing, after a revoke or an unmap has cut it off.
    pub(super) fn cut(&mut self) -> Result<Option<()>> {
        let worker = Arc::clone(&self.worker);
        let part = match self.random.bool() {
            true => or_nothing!(worker.regions.pick(&mut self.random)),
            false => Arc::new(Part::any_heap_buffer(&mut self.random)?),
        };
        let view = or_nothing!(self.view_of(Arc::clone(&part))?);
        let importer = [Importer::Pinned, Importer::Dynamic][self.random.usize(..2)];
        let import = || {
            worker
                .edu
                .import(importer, view.map.export(0, PAGE)?.dmabuf, 0, PAGE)
        };
        let mr = or_nothing!(worker.register(&view, || Life::Live, import)?);
        if self.random.bool() {
            view.unmap(&view.pieces[0])?;
        }
        if part.life() == Life::Live {
            part.revoke()?;
        }
        worker.guard(&part);
        if part.life() == Life::Ended && mr.write(0, &part.bytes[..256]).is_ok() {
            Scoreboard::get().count(Event::WriteAfterACut);
        }
        worker.guard(&part);
        Ok(Some(()))
    }
}
