// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the demo's two programs share. The host sends each guest orders, one line of JSON each,
//! and the guest answers with what it measured.

use serde::{Deserialize, Serialize};

/// The size of each region, and of each transfer.
pub const LENGTH: usize = 1 << 20;
/// Where the range starts in its BAR.
pub const RANGE_OFFSET: u64 = 16 << 20;

/// The memory of a region.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Memory {
    /// A range of the BAR that `$PEERMEM_BDF` names.
    Bar,
    /// Contiguous RAM.
    Cma,
    /// Ordinary pages, for a kernel without CMA.
    Host,
}

/// An order to a guest. Addresses are in the text form of `peermem-verbs`.
#[derive(Debug, Deserialize, Serialize)]
pub enum Order {
    /// Calls plain `ibv_reg_mr` on a sysfs mapping of the BAR. Answers with its errno, if any.
    RegisterSysfsMapping,
    /// Makes a new queue pair. Answers with its endpoint.
    Listen,
    /// Connects that to the peer's endpoint.
    Connect(String),
    /// Makes and registers a region. Answers with its remote address.
    Offer(Memory),
    /// Answers with how many of the region's bytes match the pattern with this seed.
    Compare(u64),
    /// Fills the region with the pattern with this seed.
    Fill(u64),
    /// Revokes the region. Answers with the reason that its status page then gives.
    Revoke,
    /// WRITEs the pattern with this seed to a remote address.
    Write(String, u64),
    /// READs a remote address. Answers with how many bytes match the pattern with this seed.
    Read(String, u64),
    /// WRITEs ever new bytes to a remote address. Answers once when the first have landed, and
    /// again at the first error, with the number of good WRITEs and the error.
    Stream(String),
}

/// [`LENGTH`] pseudo-random bytes.
pub fn pattern(seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; LENGTH];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The number of places at which the two are equal.
pub fn matching(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).filter(|(a, b)| a == b).count()
}
