// SPDX-License-Identifier: GPL-2.0

//! What all architectures share of a page table entry.

use crate::sys::shim;

/// The flags of a page table entry. Each architecture adds `cache`.
#[derive(Clone, Copy)]
pub(crate) struct Protection(pub(in crate::sys) u64);

impl Protection {
    /// Whether the direct map would show the same bytes, on a machine that encrypts memory.
    pub(crate) fn is_encrypted_like_ram(self) -> bool {
        // SAFETY: This is arithmetic only.
        let encryption_bits = |flags: u64| flags ^ unsafe { shim::shim_pgprot_decrypted(flags) };
        // SAFETY: No requirements.
        let direct_map = unsafe { shim::shim_direct_map_protection() };
        encryption_bits(self.0) == encryption_bits(direct_map)
    }
}
