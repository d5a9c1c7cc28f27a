// SPDX-License-Identifier: MIT OR Apache-2.0

//! Generated ranges around 2^32 and 2^64, judged by a model whose arithmetic cannot wrap.

use crate::support::*;
use anyhow::{Context, Result};
use fastrand::Rng;
use nix::errno::Errno;
use peermem::{BarRange, Cause, Control, Options, Region};
use peermem_harness::device::HUGE;
use peermem_harness::{guest_test, host};
use std::collections::BTreeSet;

const ROUNDS: u64 = 600;
/// Mapping more than this takes long and shows nothing new.
const LONGEST_GRANT: u64 = 64 * PAGE as u64;

/// A few pages from a boundary, and now and then a byte off. Below zero lies 2^64.
fn near_an_edge(random: &mut Rng) -> u64 {
    let edge: u64 = [0, 0, 0, 1 << 31, 1 << 32, 1 << 32, 1 << 33, 1 << 63][random.usize(..8)];
    let bytes = if random.u8(..12) == 0 {
        random.i64(-1..=1)
    } else {
        0
    };
    edge.wrapping_add_signed(random.i64(-2..=3) * PAGE as i64 + bytes)
}

fn any_range(random: &mut Rng) -> BarRange {
    let short = random.u64(1..4) * PAGE as u64;
    let length = if random.bool() {
        short
    } else {
        near_an_edge(random)
    };
    BarRange::new(near_an_edge(random), length)
}

fn end(range: &BarRange) -> u128 {
    u128::from(range.offset) + u128::from(range.length)
}

fn malformed(range: &BarRange) -> Option<Cause> {
    if range.length == 0 {
        Some(Cause::ZeroLength)
    } else if end(range) > u64::MAX.into() {
        Some(Cause::Overflow)
    } else {
        ((range.offset | range.length) % PAGE as u64 != 0).then_some(Cause::Unaligned)
    }
}

fn past_the_bar(range: &BarRange) -> Option<Cause> {
    (end(range) > HUGE.size().into()).then_some(Cause::PastBar)
}

/// Runs `case` with each seed. Between them the cases must come to all of `outcomes`.
fn generate(
    outcomes: &[Option<Cause>],
    case: impl Fn(&mut Rng) -> Result<Option<Option<Cause>>>,
) -> Result<()> {
    let raw = |outcome: &Option<Cause>| outcome.map(Cause::to_raw);
    let mut seen = BTreeSet::new();
    for seed in 0..ROUNDS {
        let outcome = case(&mut Rng::with_seed(seed)).with_context(|| format!("seed {seed}"))?;
        seen.extend(outcome.as_ref().map(raw));
    }
    assert_eq!(seen, outcomes.iter().map(raw).collect());
    Ok(())
}

fn cause_of<T>(result: &peermem::Result<T>) -> Option<Cause> {
    let error = result.as_ref().err()?;
    Some(error.cause().unwrap_or_else(|| panic!("no cause: {error}")))
}

/// Checks that `create` does as the model says, and that a region shows the very bytes asked for.
fn judge_region(
    ranges: &[BarRange],
    expected: Option<Cause>,
    create: impl FnOnce() -> peermem::Result<Region>,
) -> Result<Option<Option<Cause>>> {
    if expected.is_none() && ranges.iter().any(|range| range.length > LONGEST_GRANT) {
        return Ok(None);
    }
    let result = create();
    assert_eq!(cause_of(&result), expected, "{ranges:x?}");
    if let Ok(region) = result {
        let (map, mut at) = (Mmap::shared(&region, 0, region.length() as usize)?, 0);
        for range in ranges {
            let mark = pattern(fastrand::u64(..), 8);
            at += range.length as usize;
            map.write(at - 8, &mark);
            assert_bytes(
                &host::read(HUGE, range.offset + range.length - 8, 8)?,
                &mark,
            );
        }
        assert_eq!(at, map.length());
    }
    Ok(Some(expected))
}

const REGION_OUTCOMES: [Option<Cause>; 5] = [
    None,
    Some(Cause::ZeroLength),
    Some(Cause::Overflow),
    Some(Cause::Unaligned),
    Some(Cause::PastBar),
];

#[guest_test(without_peer_rxe)]
fn of_a_bar() -> Result<()> {
    let control = Control::open()?;
    generate(&REGION_OUTCOMES, |random| {
        let ranges: Vec<_> = (0..random.usize(1..=3))
            .map(|_| any_range(random))
            .collect();
        let expected = ranges.iter().find_map(malformed);
        let expected = expected.or(ranges.iter().find_map(past_the_bar));
        judge_region(&ranges, expected, || {
            control.create_bar(pci::bar(HUGE), &ranges, Options::default())
        })
    })
}

#[guest_test(without_peer_rxe)]
fn of_physical_addresses() -> Result<()> {
    let (control, bar) = (Control::open()?, pci::resource(HUGE, pci::MEMORY_BAR)?);
    generate(&REGION_OUTCOMES, |random| {
        let range = any_range(random);
        if range.offset >= HUGE.size() {
            return Ok(None);
        }
        let physical = BarRange::new(bar.start + range.offset, range.length);
        judge_region(
            &[range],
            malformed(&physical).or(past_the_bar(&range)),
            || control.create_physical(physical.offset, physical.length, Options::default()),
        )
    })
}

/// Only a few pages are mapped, so a length that loses its upper half would be granted.
#[guest_test(without_peer_rxe)]
fn of_an_address_space() -> Result<()> {
    let memory = Memory::new(Kind::Sysfs, 3 * PAGE)?;
    let mut outcomes = REGION_OUTCOMES;
    outcomes[4] = Some(Cause::Unmapped);
    generate(&outcomes, |random| {
        let range = any_range(random);
        let asked = BarRange::new(
            memory.map.address(0).wrapping_add(range.offset),
            range.length,
        );
        let outside = end(&range) > memory.map.length() as u128;
        let expected = malformed(&asked).or(outside.then_some(Cause::Unmapped));
        let result = memory
            .map
            .adopt(range.offset as usize, range.length as usize);
        assert_eq!(cause_of(&result), expected, "{asked:x?}");
        if let Ok(adopted) = result {
            let info = adopted.info()?;
            assert_eq!((info.start, info.length), (asked.offset, asked.length));
        }
        Ok(Some(expected))
    })
}

#[guest_test(without_peer_rxe)]
fn of_a_mapping() -> Result<()> {
    let memory = Memory::new(Kind::Host, 3 * PAGE)?;
    let (bytes, dmabuf) = (memory.fill(0)?, memory.region().export()?.into());
    generate(&[None, Some(Cause::PastBar)], |random| {
        let range = any_range(random);
        if malformed(&range).is_some() || range.length > HUGE.size() {
            return Ok(None);
        }
        let inside = end(&range) <= bytes.len() as u128;
        let (offset, length) = (range.offset as usize, range.length as usize);
        for file in [&memory.file, &dmabuf] {
            match Mmap::shared(file, range.offset, length) {
                Ok(map) if inside => assert_bytes(&map.read(0, length), &bytes[offset..][..length]),
                Err(Errno::EINVAL | Errno::EOVERFLOW) if !inside => {}
                other => panic!("{range:x?} gave {:?}", other.map(drop)),
            }
        }
        Ok(Some((!inside).then_some(Cause::PastBar)))
    })
}
