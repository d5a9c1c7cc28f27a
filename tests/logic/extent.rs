// SPDX-License-Identifier: GPL-2.0

//! Checks `kmod/extent.rs` against a model that lists every byte's address.
//!
//! The seed is fixed; `PROPTEST_RNG_SEED` picks another.

// The module is formatted by the kernel's rules.
#[rustfmt::skip]
#[path = "../../kmod/extent.rs"]
mod extent;

use extent::{Extent, Growth, Placed};
use proptest::{prelude::*, test_runner::RngSeed};

fn config() -> ProptestConfig {
    let mut config = ProptestConfig::with_cases(4096);
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config.failure_persistence = None;
    config
}

/// Addresses crowd round a few edges, so that extents often touch, overlap or nearly wrap.
fn address() -> impl Strategy<Value = u64> {
    let edges = vec![0, (1 << 31) - 24, (1 << 32) - 24, u64::MAX - 47];
    (prop::sample::select(edges), 0..48u64).prop_map(|(edge, step)| edge + step)
}

fn extent() -> impl Strategy<Value = Extent> {
    (address(), 1..24u64).prop_filter_map("wraps", |(start, length)| Extent::new(start, length))
}

fn offsets() -> impl Strategy<Value = Extent> {
    (0..160u64, 1..160u64).prop_map(|(start, length)| Extent::new(start, length).unwrap())
}

fn bytes(extents: impl IntoIterator<Item = Extent>) -> Vec<u64> {
    extents
        .into_iter()
        .flat_map(|e| e.start()..e.end())
        .collect()
}

fn bytes_at(all: &[u64], offsets: Extent) -> Vec<u64> {
    let (skip, take) = (offsets.start() as usize, offsets.length() as usize);
    all.iter().copied().skip(skip).take(take).collect()
}

fn list_of(extents: &[Extent]) -> Vec<Placed> {
    let mut list = Vec::new();
    for next in extents {
        if let Growth::Push(placed) = extent::grow(&mut list, *next).unwrap() {
            list.push(placed);
        }
    }
    list
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn an_extent_is_never_empty_and_never_wraps(start in address(), length in 0..64u64) {
        let fits = length != 0 && u128::from(start) + u128::from(length) <= u64::MAX.into();
        let made = Extent::new(start, length).map(|e| (e.start(), e.length()));
        prop_assert_eq!(made, fits.then_some((start, length)));
    }

    #[test]
    fn two_extents_relate_as_their_bytes_do(a in extent(), b in extent()) {
        let (in_a, in_b) = (bytes([a]), bytes([b]));
        let shared: Vec<u64> = in_b.iter().copied().filter(|byte| in_a.contains(byte)).collect();
        prop_assert_eq!(&bytes(a.intersection(b)), &shared);
        prop_assert_eq!(a.overlaps(b), !shared.is_empty());
        prop_assert_eq!(a.contains(b), shared == in_b);
        prop_assert_eq!(a.offsets_of(b).map(|at| bytes_at(&in_a, at)), a.contains(b).then_some(in_b));
        let adjacent = in_a.last().unwrap() + 1 == b.start();
        prop_assert_eq!(a.joined(b).map(|both| bytes([both])), adjacent.then(|| bytes([a, b])));
    }

    #[test]
    fn a_part_is_whole_or_refused(whole in extent(), start in 0..24u64, length in 1..24u64) {
        let offsets = Extent::new(start, length).unwrap();
        let wanted = bytes_at(&bytes([whole]), offsets);
        let complete = wanted.len() as u64 == length;
        prop_assert_eq!(whole.part(offsets).map(|part| bytes([part])), complete.then_some(wanted));
    }

    #[test]
    fn rounding_adds_less_than_a_unit_at_each_end(inner in extent(), unit in 1..32u64) {
        let wide = u128::from(unit);
        let start = u128::from(inner.start()) / wide * wide;
        let end = u128::from(inner.end()).div_ceil(wide) * wide;
        let rounded = inner.rounded_out(unit).map(|e| (e.start().into(), e.end().into()));
        prop_assert_eq!(rounded, (end <= u64::MAX.into()).then_some((start, end)));
    }

    #[test]
    fn cuts_fall_on_the_multiples_and_nowhere_else(whole in extent(), unit in 1..32u64) {
        let pieces: Vec<Vec<u64>> = whole.cut_at_multiples(unit).map(|e| bytes([e])).collect();
        let all = bytes([whole]);
        prop_assert_eq!(pieces, all.chunk_by(|_, next| next % unit != 0).collect::<Vec<_>>());
    }

    #[test]
    fn a_slice_gives_its_bytes_in_the_fewest_extents(
        extents in prop::collection::vec(extent(), 0..16),
        offsets in offsets(),
    ) {
        let (list, all) = (list_of(&extents), bytes(extents));
        prop_assert_eq!(extent::total_length(&list), all.len() as u64);
        let sliced: Vec<Vec<u64>> = extent::slice(&list, offsets).map(|e| bytes([e])).collect();
        let wanted = bytes_at(&all, offsets);
        prop_assert_eq!(sliced, wanted.chunk_by(|a, b| a + 1 == *b).collect::<Vec<_>>());
    }
}

#[test]
fn a_list_refuses_to_grow_past_64_bits() {
    let half = Extent::new(0, 1 << 63).unwrap();
    assert!(extent::grow(&mut list_of(&[half]), half).is_none());
}
