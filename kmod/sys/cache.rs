// SPDX-License-Identifier: GPL-2.0

//! How the CPU caches a mapping.

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cache {
    Uncached,
    WriteCombined,
    WriteBack,
}
