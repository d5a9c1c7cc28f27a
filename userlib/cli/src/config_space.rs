// SPDX-License-Identifier: MIT OR Apache-2.0

//! The little that is needed from PCI configuration space. It is only ever read.

use std::{fs, iter, ops::Range, path::Path};

const COMMAND: usize = 0x04;
const COMMAND_MEMORY: u32 = 1 << 1;
const STATUS_HAS_CAPABILITIES: u32 = 1 << 20;
const FIRST_CAPABILITY: usize = 0x34;
/// All that a reader without `CAP_SYS_ADMIN` gets.
const HEADER_SIZE: usize = 0x40;
const FIRST_EXTENDED_CAPABILITY: usize = 0x100;
/// Ends the walk of a list that loops.
const MAX_CAPABILITIES: usize = 512;

const MSIX: u32 = 0x11;
const ACS: u32 = 0x0d;
/// Request redirect, completion redirect and egress control, as the kernel's P2P check has them.
const ACS_REDIRECTS: u32 = (1 << 2) | (1 << 3) | (1 << 5);

pub struct ConfigSpace(Vec<u8>);

impl ConfigSpace {
    /// Reads `config` in a device's directory, as far as that is allowed.
    pub fn read(device: &Path) -> Self {
        Self(fs::read(device.join("config")).unwrap_or_default())
    }

    fn dword(&self, offset: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.get(offset..)?.first_chunk()?))
    }

    /// A virtual function has the bit wired to zero, and decodes for as long as it exists. A device
    /// that does not answer reads as all ones.
    pub fn decodes_memory(&self, is_virtual_function: bool) -> bool {
        self.dword(COMMAND).is_some_and(|command| {
            command != u32::MAX && (is_virtual_function || command & COMMAND_MEMORY != 0)
        })
    }

    fn capability(&self, id: u32) -> Option<usize> {
        self.dword(COMMAND)
            .filter(|word| word & STATUS_HAS_CAPABILITIES != 0)?;
        let pointer = |word: u32| Some((word & 0xfc) as usize).filter(|&at| at >= HEADER_SIZE);
        iter::successors(pointer(self.dword(FIRST_CAPABILITY)?), |&at| {
            pointer(self.dword(at)? >> 8)
        })
        .take(MAX_CAPABILITIES)
        .find(|&at| self.dword(at).is_some_and(|header| header & 0xff == id))
    }

    fn extended_capability(&self, id: u32) -> Option<usize> {
        let next = |&at: &usize| {
            Some((self.dword(at)? >> 20) as usize & !3)
                .filter(|&next| next >= FIRST_EXTENDED_CAPABILITY)
        };
        iter::successors(Some(FIRST_EXTENDED_CAPABILITY), next)
            .take(MAX_CAPABILITIES)
            .find(|&at| self.dword(at).is_some_and(|header| header & 0xffff == id))
    }

    /// Whether ACS sends peer-to-peer traffic upstream; `None` if too little could be read.
    pub fn redirects(&self) -> Option<bool> {
        let control = self
            .extended_capability(ACS)
            .and_then(|at| Some(self.dword(at + 4)? >> 16));
        (self.0.len() > HEADER_SIZE)
            .then(|| control.is_some_and(|control| control & ACS_REDIRECTS != 0))
    }

    /// The whole pages of BAR `index` that the MSI-X table and pending bits touch, in order.
    pub fn msix_pages(&self, index: u8, page: u64) -> Vec<Range<u64>> {
        let Some(at) = self.capability(MSIX) else {
            return Vec::new();
        };
        let vectors = u64::from((self.dword(at).unwrap_or(0) >> 16) & 0x7ff) + 1;
        let pages = |(register, length): (usize, u64)| {
            let place = self
                .dword(at + register)
                .filter(|place| place & 7 == u32::from(index))?;
            let start = u64::from(place & !7);
            Some(start / page * page..(start + length).next_multiple_of(page))
        };
        let mut ranges: Vec<_> = [(4, vectors * 16), (8, vectors.div_ceil(64) * 8)]
            .into_iter()
            .filter_map(pages)
            .collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|second, first| {
            let touches = second.start <= first.end;
            if touches {
                first.end = first.end.max(second.end);
            }
            touches
        });
        ranges
    }
}
