// SPDX-License-Identifier: MIT OR Apache-2.0

//! Exporting a dma-buf, registering it, and undoing both.

use crate::bench::Bench;
use crate::case::{Exporter, Kind, PAGE};
use crate::exporters::Source;
use crate::memory::Mmap;
use crate::meter::Figure;
use anyhow::Result;
use peermem::Route;
use peermem_verbs::MemoryRegion;

/// `register` takes the first `length` bytes of what `view` shows.
fn measure(
    bench: &Bench,
    (view, length): (&Mmap, usize),
    register: impl Fn() -> Result<MemoryRegion>,
) -> Result<Figure> {
    bench.check(register()?.remote(0), view, length)?;
    bench.meter.repeat(1, || Ok(register()?.deregister()?))
}

pub fn whole(bench: &Bench, exporter: Exporter, size: usize) -> Result<Figure> {
    let source = Source::new(bench, exporter, size)?;
    // Ours is where the module has put it. The others get the address that is best for a NIC.
    let start = match exporter {
        Exporter::Region(_) => source.view.as_ptr(),
        _ => std::ptr::without_provenance_mut(1 << 40),
    };
    measure(bench, (&source.view, size), || {
        bench.import((source.export)()?, start, size)
    })
}

/// The first page of a BAR region of `size`. As in the library, only that page is exported.
pub fn slice(bench: &Bench, route: Route, size: usize) -> Result<Figure> {
    let region = bench.region(Kind::Bar, size)?;
    let memory = Mmap::shared(&region, size)?;
    measure(bench, (&memory, PAGE), || match route {
        Route::Peer => bench.register_part(&memory, 0, PAGE),
        _ => bench.import(region.export_range(0, PAGE)?, memory.as_ptr(), PAGE),
    })
}

/// Makes `mrs` MRs on one page of a BAR, and then ends them all.
pub fn many(bench: &Bench, mrs: usize) -> Result<Figure> {
    let region = bench.region(Kind::Bar, PAGE)?;
    let memory = Mmap::shared(&region, PAGE)?;
    let register = |_| bench.import(region.export()?, memory.as_ptr(), PAGE);
    bench.check(register(0)?.remote(0), &memory, PAGE)?;
    bench.meter.repeat(mrs, || {
        (0..mrs).map(register).collect::<Result<Vec<_>>>().map(drop)
    })
}
