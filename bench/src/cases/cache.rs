// SPDX-License-Identifier: MIT OR Apache-2.0

//! A hit in our MR cache and in libfabric's: look up, read the key, and let go. And a refusal.

use crate::bench::Bench;
use crate::case::{Kind, PAGE};
use crate::memory::{Mmap, bytes_in};
use crate::meter::Figure;
use anyhow::{Context, Result, ensure};
use peermem::{Access, Cause, MrCache};
use std::collections::HashSet;

const ENTRIES: usize = 1000;
/// A gap keeps libfabric from merging neighbours.
const STRIDE: usize = 2 * PAGE;
/// Has no factor in common with [`ENTRIES`], so its multiples visit them all, out of order.
const SHUFFLE: usize = 389;

/// `key_of` takes the MR of a page from the cache, and gives it back.
///
/// It fails unless every measured lookup is a hit. The kernel must hold all the pages while the
/// caller holds no MR, so none was deregistered; and each key must be the one first seen.
fn measure(
    bench: &Bench,
    start: *mut u8,
    key_of: impl Fn(*mut u8) -> Result<u64>,
) -> Result<Figure> {
    let pinned = || bytes_in("/proc/self/status", &["VmPin"]);
    let before = pinned()?;
    let check_all_are_kept = || -> Result<()> {
        let kept = pinned()?.saturating_sub(before) / PAGE;
        ensure!(kept == ENTRIES, "the cache keeps {kept} of {ENTRIES} MRs");
        Ok(())
    };
    let miss = |index| {
        let page = start.wrapping_add(index * SHUFFLE % ENTRIES * STRIDE);
        Ok((page, key_of(page)?))
    };
    let entries = (0..ENTRIES).map(miss).collect::<Result<Vec<_>>>()?;
    let keys: HashSet<_> = entries.iter().map(|(_, key)| key).collect();
    ensure!(keys.len() == ENTRIES, "the MRs have {} keys", keys.len());
    check_all_are_kept()?;
    let figure = bench.meter.repeat(ENTRIES, || {
        for &(page, key) in &entries {
            ensure!(key_of(page)? == key, "a lookup registered anew");
        }
        Ok(())
    })?;
    check_all_are_kept().map(|()| figure)
}

pub fn ours(bench: &Bench) -> Result<Figure> {
    let mapping = bench.region(Kind::Cma, ENTRIES * STRIDE)?.map()?;
    let cache = MrCache::new(&bench.domain, ENTRIES);
    cache.add(&mapping)?;
    measure(bench, mapping.as_ptr(), |page| {
        Ok(cache.get(page, PAGE, Access::READ_WRITE)?.rkey().into())
    })
}

pub fn refusal(bench: &Bench, entries: usize) -> Result<Figure> {
    let live = bench
        .region(Kind::Cma, entries.next_multiple_of(PAGE))?
        .map()?;
    let region = bench.region(Kind::Cma, PAGE)?;
    let dead = region.map()?;
    let cache = MrCache::new(&bench.domain, entries);
    cache.add(&live)?;
    cache.add(&dead)?;
    for offset in 0..entries {
        cache.get(live.as_ptr().wrapping_add(offset), 1, Access::READ_WRITE)?;
    }
    region.revoke()?;
    let figure = bench.meter.repeat(1, || {
        let error = cache.get(dead.as_ptr(), 1, Access::READ_WRITE).err();
        let cause = error.context("revoked memory got an MR")?.cause();
        ensure!(
            cause == Some(Cause::Revoked),
            "it was refused for {cause:?}"
        );
        Ok(())
    })?;
    let kept = cache.stats().entries;
    ensure!(kept == entries, "the cache keeps {kept} of {entries} MRs");
    Ok(figure)
}

/// On host memory, which is what its cache is made to watch.
pub fn libfabric(bench: &Bench) -> Result<Figure> {
    let address = bench.hardware.address.as_ref();
    let memory = Mmap::small_pages(ENTRIES * STRIDE)?;
    let domain = peermem_fabric::Domain::open(address.context("it needs --address")?)?;
    measure(bench, memory.as_ptr(), |page| {
        // SAFETY: Nothing is transferred.
        Ok(unsafe { domain.register(page, PAGE) }?.key())
    })
}
