// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sizes for people to read.

use std::fmt;

/// Shows a size exactly, in the largest binary unit that divides it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) = match self.0.trailing_zeros() {
            _ if self.0 == 1 => (0, "byte"),
            0..10 | 64 => (0, "bytes"),
            10..20 => (10, "KiB"),
            20..30 => (20, "MiB"),
            30..40 => (30, "GiB"),
            _ => (40, "TiB"),
        };
        f.pad(&format!("{} {unit}", self.0 >> shift))
    }
}
