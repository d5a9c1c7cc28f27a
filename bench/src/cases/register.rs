// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registering and deregistering.

use crate::bench::Bench;
use crate::case::{Kind, PAGE};
use crate::memory::Mmap;
use crate::meter::Figure;
use anyhow::{Context, Result};
use peermem::{Access, Control, Options, Pd, Region, Request};
use peermem_verbs::Remote;

/// The cost of one pair of calls, divided by `units`.
pub fn measure(bench: &Bench, memory: &Mmap, units: usize) -> Result<Figure> {
    bench.check(bench.register(memory)?.remote(0), memory, memory.length())?;
    let pair = || Ok(bench.register(memory)?.deregister()?);
    bench.meter.repeat(units, pair)
}

pub fn plain(bench: &Bench, kind: Kind, size: usize) -> Result<Figure> {
    measure(bench, &bench.map(kind, size)?, 1)
}

/// Through the crate. The requests take turns, and the last is for `length` bytes from the start.
pub fn by_library(
    bench: &Bench,
    region: &Region,
    requests: &[Request],
    length: usize,
) -> Result<Figure> {
    let (mapping, domain) = (region.map()?, Pd::from(&bench.domain));
    let figure = bench.meter.repeat(requests.len(), || {
        requests.iter().try_for_each(|&request| {
            let mr = mapping.register(&domain, request)?;
            Ok(mr.try_deregister().map_err(|(_, error)| error)?)
        })
    })?;
    let mr = mapping.register(&domain, *requests.last().context("no request")?)?;
    let (address, key) = (mr.address(), mr.rkey());
    bench.check(
        Remote { address, key },
        &Mmap::shared(region, length)?,
        length,
    )?;
    Ok(figure)
}

pub fn again(bench: &Bench, kind: Kind, size: usize) -> Result<Figure> {
    let request = Access::READ_WRITE.into();
    by_library(bench, &bench.region(kind, size)?, &[request], size)
}

/// A range that was adopted by ioctl beforehand.
pub fn adopted_once(bench: &Bench, size: usize) -> Result<Figure> {
    let memory = bench.map(Kind::Adopted, size)?;
    let control = Control::open()?;
    // SAFETY: No reference points into an `Mmap`.
    let _adopted = unsafe { control.adopt_mapping(memory.as_ptr(), size, Options::default()) }?;
    measure(bench, &memory, 1)
}

/// One more MR on one of `regions` regions, of which each is mapped and has an MR.
pub fn among(bench: &Bench, regions: usize) -> Result<Figure> {
    let control = Control::open()?;
    let live = |_| {
        let memory = Mmap::shared(control.create_host(PAGE as u64, Options::default())?, PAGE)?;
        Ok((bench.register(&memory)?, memory))
    };
    let all = (0..regions).map(live).collect::<Result<Vec<_>>>()?;
    measure(bench, &all.get(regions / 2).context("no region")?.1, 1)
}
