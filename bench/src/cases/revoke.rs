// SPDX-License-Identifier: MIT OR Apache-2.0

//! Revoking regions that are mapped and registered, and that nobody has touched.

use crate::bench::{Bench, completion};
use crate::case::{Kind, MIB, PAGE};
use crate::memory::Mmap;
use crate::meter::Figure;
use crate::plan::HUGE_BAR;
use anyhow::{Result, ensure};
use peermem::{Bar, BarRange, Control, Options, Region};
use peermem_verbs::{Buffer, MemoryRegion, Request, Status};

const REGIONS: usize = 200;
const MRS: usize = 2000;
const CMA_BUDGET: usize = 256 * MIB;

struct Victim {
    mrs: Vec<MemoryRegion>,
    _memory: Mmap,
    region: Region,
}

impl Victim {
    fn new(bench: &Bench, region: Region, size: usize, mrs: usize) -> Result<Self> {
        let memory = Mmap::shared(&region, size)?;
        let mrs = (0..mrs).map(|_| bench.register(&memory));
        Ok(Self {
            mrs: mrs.collect::<Result<_>>()?,
            _memory: memory,
            region,
        })
    }
}

/// Regions on the same range would share a kernel mapping, which only the last revoke pays for.
fn own_range(bar: Bar, index: usize, size: usize) -> Result<Region> {
    let range = BarRange::new((index * size) as u64, size as u64);
    Ok(Control::open()?.create_bar(bar, &[range], Options::default())?)
}

pub fn check_dead(bench: &Bench, mr: &MemoryRegion) -> Result<()> {
    let (pair, buffer) = (bench.connect()?, Buffer::new(&bench.domain, 1)?);
    let (from, to) = (mr.remote(0), buffer.local(0, 1));
    pair.initiator.post(0, Request::Read { from, to })?;
    let status = completion(pair.initiator.sends())?.status;
    let is_dead = status == Status::REMOTE_ACCESS;
    ensure!(is_dead, "a READ after the revoke ended with {status}");
    Ok(())
}

/// Revokes `regions` victims, and divides the cost by `count`.
fn measure(
    bench: &Bench,
    regions: usize,
    count: usize,
    victim: impl Fn(usize) -> Result<Victim>,
) -> Result<Figure> {
    bench.meter.batch(
        count,
        || (0..regions).map(&victim).collect::<Result<Vec<_>>>(),
        |victims| Ok(victims.iter().try_for_each(|one| one.region.revoke())?),
        |victims| check_dead(bench, &victims[0].mrs[0]),
    )
}

pub fn region(bench: &Bench, kind: Kind, size: usize) -> Result<Figure> {
    let room = match kind {
        Kind::Bar => HUGE_BAR,
        _ => CMA_BUDGET,
    };
    let regions = REGIONS.min(room / size);
    measure(bench, regions, regions, |index| {
        let region = match kind {
            Kind::Bar => own_range(bench.bar(HUGE_BAR)?, index, size),
            _ => bench.region(kind, size),
        };
        Victim::new(bench, region?, size, 1)
    })
}

pub fn per_mr(bench: &Bench, mrs: usize) -> Result<Figure> {
    measure(bench, MRS / mrs, MRS, |index| {
        Victim::new(bench, own_range(bench.bar(PAGE)?, index, PAGE)?, PAGE, mrs)
    })
}
