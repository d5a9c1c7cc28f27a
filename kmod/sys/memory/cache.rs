// SPDX-License-Identifier: GPL-2.0

//! How the CPU caches a mapping.

use crate::sys::compat;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cache {
    Uncached,
    WriteCombined,
    WriteBack,
}

impl Cache {
    /// Whether such a mapping of RAM sees the same bytes as the direct map, and as a coherent device.
    /// Where all devices are coherent, uncached accesses look into the caches too.
    pub(crate) fn agrees_with_direct_map(self) -> bool {
        self == Self::WriteBack || !compat::HAS_INCOHERENT_DMA
    }
}
