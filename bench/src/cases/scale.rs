// SPDX-License-Identifier: MIT OR Apache-2.0

//! The cost for each unit of work, to compare between a usual amount and ten times that.

use super::{import, register, revoke};
use crate::bench::Bench;
use crate::case::{Kind, MIB, PAGE, Work};
use crate::memory::Mmap;
use crate::meter::Figure;
use anyhow::Result;
use peermem::{BarRange, Control, Options, Region};

/// The most that one region can have.
const RANGES: usize = peermem::sys::PEERMEM_MAX_RANGES as usize;

/// A region of every other page of the BAR.
fn scattered(bench: &Bench, ranges: usize) -> Result<Region> {
    let range = |index| BarRange::new((2 * index * PAGE) as u64, PAGE as u64);
    let ranges: Vec<_> = (0..ranges).map(range).collect();
    let bar = bench.bar(2 * ranges.len() * PAGE)?;
    Ok(Control::open()?.create_bar(bar, &ranges, Options::default())?)
}

pub fn per_unit(bench: &Bench, work: Work, amount: usize) -> Result<Figure> {
    let control = Control::open()?;
    let host_region = |size: usize| Ok(control.create_host(size as u64, Options::default())?);
    let many = |make: &dyn Fn() -> Result<Region>| {
        let all = || (0..amount).map(|_| make()).collect::<Result<Vec<_>>>();
        bench.meter.repeat(amount, || all().map(drop))
    };
    match work {
        Work::Regions => many(&|| host_region(PAGE)),
        Work::CmaRegions => many(&|| Ok(control.create_cma(PAGE as u64, Options::default())?)),
        Work::Imports => import::many(bench, amount),
        Work::Ranges => bench
            .meter
            .repeat(amount, || scattered(bench, amount).map(drop)),
        Work::Extents => {
            let memory = Mmap::repeated(scattered(bench, RANGES)?, RANGES * PAGE, amount / RANGES)?;
            register::measure(bench, &memory, amount)
        }
        Work::RevokedMrs => revoke::per_mr(bench, amount),
        Work::AdoptedMib => {
            register::measure(bench, &bench.map(Kind::Adopted, amount * MIB)?, amount)
        }
        Work::HostMib => bench
            .meter
            .repeat(amount, || host_region(amount * MIB).map(drop)),
    }
}
