// SPDX-License-Identifier: MIT OR Apache-2.0

//! Giving a PCI card the addresses of a region, for its own DMA.

use std::os::fd::AsFd;

use crate::error::During;
use crate::{Bar, Control, PciAddress, Region, Result, abi, ioctl};

/// Addresses at which a card finds contiguous bytes of a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// What to program into the card.
    pub address: u64,
    /// The length in bytes.
    pub length: u64,
}

/// What [`Region::attach`] has given a card. Dropping this changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attachment {
    /// They cover the region in order. Behind an IOMMU, and for CMA, there is one.
    pub runs: Vec<Run>,
    /// Whether no IOMMU can cut the card off, so that a revoke fails until it is detached.
    pub pins: bool,
}

impl Attachment {
    /// Where the card finds the byte at `offset` of the region.
    pub fn address_of(&self, mut offset: u64) -> Option<u64> {
        for run in &self.runs {
            match offset.checked_sub(run.length) {
                None => return Some(run.address + offset),
                Some(rest) => offset = rest,
            }
        }
        None
    }
}

impl Region {
    /// Maps the region for a card, with this handle's rights. Needs `CAP_SYS_RAWIO`, and a card that is
    /// bound to its own driver or [taken](crate::TakenDevice). Attaching again gives the same runs,
    /// and needs no capability unless the region has lost the card.
    ///
    /// `address_bits` is how many the card can drive. `None` means what its driver has set, and 32 for
    /// a taken card.
    ///
    /// A taken card is first reset, if it may remember other addresses and that revokes no region.
    ///
    /// A card does not stop when its program dies. So the attachment holds the region until
    /// [`Self::detach`], or until the card is unbound or given back.
    pub fn attach(&self, card: PciAddress, address_bits: Option<u32>) -> Result<Attachment> {
        let capacity = self.info()?.extents;
        let mut runs = vec![abi::peermem_run::default(); capacity as usize];
        let argument = abi::peermem_attach {
            device: Bar::new(card, 0).to_raw(),
            runs: runs.as_mut_ptr().expose_provenance() as u64,
            capacity,
            // The module takes zero for the default, and refuses 1.
            address_bits: address_bits.map_or(0, |bits| bits.max(1)),
            ..Default::default()
        };
        let answer = ioctl::call(self, abi::PEERMEM_ATTACH, argument)
            .during(|| format!("attach {card} to region {}", self.id()))?;
        runs.truncate(answer.out_count as usize);
        let run = |abi::peermem_run { address, length }| Run { address, length };
        Ok(Attachment {
            runs: runs.into_iter().map(run).collect(),
            pins: answer.out_pins != 0,
        })
    }

    /// Ends an attachment. The process that made it must have stopped the card, since the addresses may
    /// be given out again at once. After anyone else's call they are held back, until the card is reset,
    /// loses its driver, or [`Control::detach_stopped`] is called.
    pub fn detach(&self, card: PciAddress) -> Result<()> {
        detach(self, 0, card, 0).during(|| format!("detach {card} from region {}", self.id()))
    }
}

impl Control {
    /// As [`Region::detach`], for any region.
    pub fn detach(&self, id: u64, card: PciAddress) -> Result<()> {
        detach(self, id, card, 0).during(|| format!("detach {card} from region {id}"))
    }

    /// As [`Self::detach`], for a card that is known to have stopped, so that nothing of the region stays
    /// held back. Without an `id` it ends no attachment, and frees all that is held back for the card.
    pub fn detach_stopped(&self, id: Option<u64>, card: PciAddress) -> Result<()> {
        detach(self, id.unwrap_or(0), card, abi::PEERMEM_DETACH_STOPPED)
            .during(|| format!("free the addresses of {card}"))
    }
}

fn detach(
    file: impl AsFd,
    id: u64,
    card: PciAddress,
    flags: u32,
) -> Result<(), crate::error::Failure> {
    let argument = abi::peermem_detach {
        header: ioctl::flags(flags),
        device: Bar::new(card, 0).to_raw(),
        id,
    };
    ioctl::call(file, abi::PEERMEM_DETACH, argument).map(drop)
}
