// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a real NIC pays: the dma-buf route, and mappings in the IOMMU.

use crate::bench::Bench;
use crate::case::{Exporter, Kind, PAGE};
use crate::edu::Edu;
use crate::exporters::Source;
use crate::memory::Mmap;
use crate::meter::Figure;
use crate::plan::HUGE_BAR;
use anyhow::Result;
use peermem::Route;
use peermem_verbs::{Access, MemoryRegion};
use std::os::fd::AsFd;

pub fn by_verbs(bench: &Bench, exporter: Exporter, size: usize) -> Result<Figure> {
    bench
        .hardware
        .importer
        .into_iter()
        .try_for_each(Edu::lend_to_rxe)?;
    let source = Source::new(bench, exporter, size)?;
    let register = || {
        let (dmabuf, start) = ((source.export)()?, source.view.as_ptr());
        let (part, access) = ((dmabuf.as_fd(), 0), Access::READ_WRITE);
        // SAFETY: No reference points into an `Mmap`.
        let mr = unsafe { MemoryRegion::register_dmabuf(&bench.domain, part, start, size, access) };
        anyhow::Ok(mr?)
    };
    bench.check(register()?.remote(0), &source.view)?;
    bench.meter.repeat(1, || Ok(register()?.deregister()?))
}

pub fn by_edu(bench: &Bench, exporter: Exporter, size: usize) -> Result<Figure> {
    let (edu, source) = (
        Edu::new(bench.hardware.edu)?,
        Source::new(bench, exporter, size)?,
    );
    let register = || edu.import(&(source.export)()?, size);
    register()?.check(&source.view)?;
    bench.meter.repeat(1, || register().map(drop))
}

pub fn peer_by_edu(bench: &Bench, kind: Kind, size: usize) -> Result<Figure> {
    let (edu, memory) = (Edu::new(bench.hardware.edu)?, bench.map(kind, size)?);
    edu.register(&memory, size)?.check(&memory)?;
    bench
        .meter
        .repeat(1, || edu.register(&memory, size).map(drop))
}

/// The first page of a BAR region of `size`. As in the library, only that page is exported.
pub fn slice(bench: &Bench, route: Route, size: usize) -> Result<Figure> {
    let (edu, region) = (
        Edu::new(bench.hardware.edu)?,
        bench.region(Kind::Bar, size)?,
    );
    let memory = Mmap::shared(&region, size)?;
    let register = || match route {
        Route::Peer => edu.register(&memory, PAGE),
        _ => edu.import(&region.export_range(0, PAGE)?, PAGE),
    };
    // The huge BAR need not have memory behind it.
    if size != HUGE_BAR {
        register()?.check(&memory)?;
    }
    bench.meter.repeat(1, || register().map(drop))
}
