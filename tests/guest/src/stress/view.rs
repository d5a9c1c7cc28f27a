// SPDX-License-Identifier: MIT OR Apache-2.0

//! Parts that are mapped side by side, and the MRs over them.

use super::life::{Fate, Life, judge};
use super::part::Part;
use super::scoreboard::Scoreboard;
use crate::edu::EduMr;
use crate::support::*;
use anyhow::Result;
use peermem::Control;
use peermem_verbs::{MemoryRegion, Remote};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

fn worst(lives: impl Iterator<Item = Life>) -> Life {
    lives.max().unwrap_or(Life::Live)
}

/// A part's place in a view.
pub struct Piece {
    pub part: Arc<Part>,
    pub at: usize,
    mapping: Fate,
}

impl Piece {
    pub fn length(&self) -> usize {
        self.part.bytes.len()
    }

    /// Of the CPU's access. Only our own mappings are taken away by a revocation, but a driver that
    /// claims a BAR may take away those of sysfs.
    pub fn life_for_the_cpu(&self) -> Life {
        self.mapping.life().max(match self.part.region() {
            Some(_) => self.part.life(),
            None => self.part.device_life().at_most_ending(),
        })
    }

    pub fn is_mapped(&self) -> bool {
        self.mapping.life() == Life::Live
    }

    /// That ends an adopted range, but no MR on a region or on pinned pages.
    fn lose_mapping(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        self.mapping.end_by(|| match self.part.is_foreign() {
            true => self.part.adoption.end_by(call),
            false => call(),
        })
    }
}

pub struct View {
    pub map: Mmap,
    pub pieces: Vec<Piece>,
}

impl View {
    fn unmapped(parts: Vec<Arc<Part>>) -> Self {
        let mut length = 0;
        let place = |part: Arc<Part>| {
            let (at, mapping) = (length, Fate::default());
            length += part.bytes.len();
            Piece { part, at, mapping }
        };
        let pieces = parts.into_iter().map(place).collect();
        let map = Mmap::unmapped(length);
        Self { map, pieces }
    }

    /// `None` if one of the parts has ended.
    pub fn new(parts: Vec<Arc<Part>>, control: &Control) -> Result<Option<Self>> {
        let view = Self::unmapped(parts);
        for Piece { part, at, .. } in &view.pieces {
            let map = || part.map_into(&view.map, *at, control);
            if judge(|| part.life_for_new_uses(), map)?.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(view))
    }

    /// Maps a region through its dma-buf. `None` if it has ended.
    pub fn of_dmabuf(part: Arc<Part>, dmabuf: &OwnedFd) -> Result<Option<Self>> {
        let view = Self::unmapped(vec![part]);
        let map = || Ok(view.map.overlay(0, dmabuf, 0, view.map.length())?);
        Ok(judge(|| view.life(), map)?.map(|()| view))
    }

    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.pieces.iter().map(|piece| &piece.part)
    }

    /// What may be written to it.
    pub fn bytes(&self) -> Vec<u8> {
        let parts: Vec<_> = self.parts().map(|part| &part.bytes[..]).collect();
        parts.concat()
    }

    /// Of the MRs that cover it.
    pub fn life(&self) -> Life {
        worst(self.parts().map(|part| part.life()))
    }

    pub fn life_for_new_mrs(&self) -> Life {
        let life = |piece: &Piece| piece.mapping.life().max(piece.part.life_for_new_uses());
        worst(self.pieces.iter().map(life))
    }

    /// Whether a new MR is sure to be on the devices that its parts were made on.
    pub fn has_its_devices(&self) -> bool {
        self.parts().all(|part| part.device_life() == Life::Live)
    }

    pub fn unmap(&self, piece: &Piece) -> Result<()> {
        piece.lose_mapping(|| Ok(self.map.unmap(piece.at, piece.length())?))
    }

    /// Moves a piece away, and returns where it now is.
    pub fn remap(&self, piece: &Piece) -> Result<Option<Mmap>> {
        let mut moved = None;
        piece.lose_mapping(|| {
            moved = match self.map.relocate_part(piece.at, piece.length()) {
                // Another thread has taken it away.
                Err(nix::Error::EFAULT) => None,
                result => Some(result?),
            };
            Ok(())
        })?;
        Ok(moved)
    }
}

/// A soft-RoCE MR, which one thread may deregister while another has requests on it.
pub struct SoftMr {
    mr: Mutex<Option<MemoryRegion>>,
    fate: Fate,
    pub start: Remote,
    pub view: Arc<View>,
}

impl SoftMr {
    pub fn new(mr: MemoryRegion, view: Arc<View>) -> Self {
        Self {
            start: mr.remote(0),
            mr: Mutex::new(Some(mr)),
            fate: Fate::default(),
            view,
        }
    }

    pub fn life(&self) -> Life {
        let link = Scoreboard::get().link();
        self.fate.life().max(self.view.life()).max(link)
    }

    pub fn deregister(&self) -> Result<()> {
        // A second caller must not return before the first.
        let mut mr = self.mr.lock().expect("unpoisoned");
        let deregister = || Ok(mr.take().map(MemoryRegion::deregister).transpose()?);
        self.fate
            .end_by(|| judge(|| Scoreboard::get().link(), deregister).map(drop))
    }
}

/// An MR of the edu device, on either route.
pub struct DmaMr {
    pub mr: EduMr,
    pub view: Arc<View>,
}
