// SPDX-License-Identifier: MIT OR Apache-2.0

//! Bytes to send and to compare.

/// Pseudo-random bytes, so that data from another seed or offset never passes for them.
pub fn pattern(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Like `assert_eq!`, but says where the bytes differ instead of printing them all.
#[track_caller]
pub fn assert_bytes(actual: &[u8], expected: &[u8]) {
    assert_eq!(actual.len(), expected.len(), "the lengths differ");
    if actual == expected {
        return;
    }
    let wrong: Vec<_> = (0..actual.len())
        .filter(|&at| actual[at] != expected[at])
        .collect();
    let (first, last) = (wrong[0], wrong[wrong.len() - 1]);
    let sample = first..actual.len().min(first + 8);
    panic!(
        "{} of {:#x} bytes differ, from {first:#x} to {last:#x}: got {:02x?}, expected {:02x?}",
        wrong.len(),
        actual.len(),
        &actual[sample.clone()],
        &expected[sample]
    );
}
