// SPDX-License-Identifier: GPL-2.0

//! Whether a device and the CPU will see the same bytes.

use crate::{
    memory::{Kind, Memory},
    refusal::{self, Outcome},
    sys::{cache::Cache, dma},
};

/// Returns whether that takes cache maintenance.
pub(super) fn admit(memory: &Memory, device: &dma::Device) -> Outcome<bool> {
    match (&memory.kind, device.is_coherent()) {
        (Kind::Bar(_), _) | (Kind::Reserved, true) => Ok(false),
        (Kind::Ram, true) if memory.cache.agrees_with_direct_map() => Ok(false),
        // Its writes may stay in a cache, which the CPU's view would go past.
        (Kind::Ram, true) => Err(refusal::UNCACHED_VIEW),
        (_, false) if memory.cache != Cache::WriteBack => Ok(false),
        (_, false) if memory.is_synced => Ok(true),
        (_, false) => Err(refusal::NOT_COHERENT),
    }
}
