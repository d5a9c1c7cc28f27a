// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel memory that an MR takes.

use crate::bench::Bench;
use crate::case::Kind;
use crate::memory::bytes_in;
use crate::meter::Figure;
use anyhow::Result;

/// Enough to make the slab allocator's granularity and its per-CPU caches vanish.
const MRS: usize = 10_000;

/// Counts all of the kernel: the RDMA core and the NIC's driver as well as the module.
pub fn of_one_mr(bench: &Bench, size: usize) -> Result<Figure> {
    let fields = ["Slab", "VmallocUsed", "PageTables", "Percpu"];
    let in_use = || bytes_in("/proc/meminfo", &fields).map(|bytes| bytes as f64);
    let memory = bench.map(Kind::Cma, size)?;
    let register_many =
        || -> Result<Vec<_>> { (0..MRS).map(|_| bench.register(&memory)).collect() };
    // These fill the holes that earlier cases have left in the slabs.
    let _filling = register_many()?;
    let before = in_use()?;
    let _counted = register_many()?;
    Ok(Figure::count((in_use()? - before) / MRS as f64))
}
