// SPDX-License-Identifier: MIT OR Apache-2.0

//! Making regions, and mapping them for the CPU.

use crate::bench::Bench;
use crate::case::{HUGE_PAGE, KIB, Kind, MIB, PAGE};
use crate::memory::{Mmap, memfd};
use crate::meter::Figure;
use anyhow::{Context, Result};
use peermem_drivers::dmabuf::from_cma_heap;
use std::os::fd::AsFd;

/// What a region costs once: it is made, mapped, unmapped and released.
pub fn create(bench: &Bench, kind: Kind, size: usize) -> Result<Figure> {
    bench.meter.repeat(1, || bench.map(kind, size).map(drop))
}

/// The same for a buffer of the CMA heap.
pub fn create_in_heap(bench: &Bench, size: usize) -> Result<Figure> {
    bench
        .meter
        .repeat(1, || Mmap::shared(from_cma_heap(size)?, size).map(drop))
}

pub fn create_memfd(bench: &Bench, size: usize) -> Result<Figure> {
    bench
        .meter
        .repeat(1, || Mmap::shared(memfd(size)?, size)?.populate())
}

fn map_and_touch(bench: &Bench, file: impl AsFd, size: usize) -> Result<Figure> {
    let run = |kept: &mut Option<Mmap>| {
        kept.insert(Mmap::shared(&file, size)?).touch();
        Ok(())
    };
    bench.meter.batch(1, || Ok(None), run, |_| Ok(()))
}

pub fn touch_cma(bench: &Bench, size: usize) -> Result<Figure> {
    map_and_touch(bench, bench.region(Kind::Cma, size)?, size)
}

pub fn touch_heap(bench: &Bench, size: usize) -> Result<Figure> {
    map_and_touch(bench, from_cma_heap(size)?, size)
}

/// The kind and size of a region, and the offset from which it is mapped.
pub fn placements() -> impl Iterator<Item = (Kind, usize, usize)> {
    let shapes = [
        (PAGE, 0),
        (68 * KIB, 3 * PAGE),
        (MIB, 0),
        (HUGE_PAGE, 0),
        (3 * MIB + PAGE, MIB),
        (16 * MIB, 0),
        (16 * MIB, PAGE),
        (64 * MIB, 5 * MIB),
    ];
    [Kind::Cma, Kind::Bar]
        .into_iter()
        .flat_map(move |kind| shapes.map(|(size, offset)| (kind, size, offset)))
}

/// Counts the mappings whose virtual and physical addresses differ modulo 2 MiB.
pub fn misplaced(bench: &Bench) -> Result<Figure> {
    let (mut kept, mut misplaced) = (Vec::new(), 0);
    for (kind, size, offset) in placements() {
        let region = bench.region(kind, size)?;
        let start = region.info()?.physical;
        let physical = start.context("physical addresses are hidden")? + offset as u64;
        let mapping = region.map_range(offset as u64, size - offset)?;
        misplaced += u32::from(mapping.address().abs_diff(physical) % HUGE_PAGE as u64 != 0);
        kept.push(mapping);
    }
    Ok(Figure::count(misplaced.into()))
}
