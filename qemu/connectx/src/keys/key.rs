// SPDX-License-Identifier: MIT OR Apache-2.0

//! One key's context and table.

use crate::controls::Count;
use crate::layout::{Fields, field, ifc};
use crate::record;
use crate::refusal::{Refusal, Result, Status, require};
use crate::table::Table;

pub const LOG_MOST_KEYS: u32 = 20;
/// An indirect key lists no more ranges than this allows.
pub const LOG_MOST_RANGES: u32 = 16;
/// It reads as zeros, and drops what is written.
pub const NULL_KEY: u32 = 0x200;
/// The bits of a page's entry.
pub const READABLE: u8 = 1;
pub const WRITABLE: u8 = 2;
/// A key that is bound to this queue pair serves all.
const ANY_QUEUE_PAIR: u32 = 0xff_ffff;
/// This maps 64 GiB in pages of 4 KiB.
const MOST_TABLE_BYTES: usize = 128 << 20;

pub type Keys = Table<Key>;

/// The queue pair on whose behalf a key is used.
#[derive(Clone, Copy)]
pub struct User {
    pub queue_pair: u32,
    pub domain: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    LocalRead,
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    Atomic,
}

impl Right {
    pub fn writes(self) -> bool {
        !matches!(self, Self::LocalRead | Self::RemoteRead)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Its addresses are those of the bus.
    Physical,
    /// Its table lists pages.
    Pages,
    /// Its table lists ranges of other keys, as a window's does.
    Indirect,
}

pub struct Key {
    pub context: Vec<u8>,
    pub table: Vec<u8>,
    pub(super) mode: Mode,
}

impl Key {
    /// Without `has_paging` the driver does not mark the entries as valid.
    pub fn new(context: &[u8], entries: &[u8], has_paging: bool) -> Result<Self> {
        let high = context.word(field!(mkc.access_mode_4_2));
        let mode = match (high << 2) | context.word(field!(mkc.access_mode_1_0)) {
            ifc::MLX5_MKC_ACCESS_MODE_PA => Mode::Physical,
            ifc::MLX5_MKC_ACCESS_MODE_MTT => Mode::Pages,
            ifc::MLX5_MKC_ACCESS_MODE_KLMS => Mode::Indirect,
            _ => return Err(Refusal(Status::BadParameter, "the key's mode")),
        };
        let most = match mode {
            Mode::Indirect => 16 << LOG_MOST_RANGES,
            _ => MOST_TABLE_BYTES,
        };
        let size = 16 * context.long(field!(mkc.translations_octword_size)) as usize;
        require(size <= most, Status::LimitExceeded, "the table's size")?;
        require(
            entries.len() <= size,
            Status::BadParameter,
            "more entries than the table holds",
        )?;
        // A work request writes whole blocks.
        let mut table = vec![0; size.next_multiple_of(64)];
        table[..entries.len()].copy_from_slice(entries);
        if mode == Mode::Pages && !has_paging {
            for entry in table[..entries.len()].chunks_exact_mut(8) {
                entry[7] |= READABLE | WRITABLE;
            }
        }
        let key = Self {
            context: context.into(),
            table,
            mode,
        };
        key.count_entries(&key.table[..entries.len()]);
        Ok(key)
    }

    pub fn is_free(&self) -> bool {
        self.context.flag(field!(mkc.free))
    }

    pub fn domain(&self) -> u32 {
        self.context.word(field!(mkc.pd))
    }

    pub(super) fn log_page(&self) -> u32 {
        self.context.word(field!(mkc.log_page_size))
    }

    /// Whether it is in use under this name, whose low byte changes from use to use, and is `user`'s.
    pub(super) fn serves(&self, name: u32, user: User) -> bool {
        !self.is_free()
            && self.context.word(field!(mkc.mkey_7_0)) == name & 0xff
            && self.domain() == user.domain
            && [ANY_QUEUE_PAIR, user.queue_pair].contains(&self.context.word(field!(mkc.qpn)))
    }

    pub(super) fn grants(&self, right: Right) -> bool {
        self.context.flag(match right {
            Right::LocalRead => field!(mkc.lr),
            Right::LocalWrite => field!(mkc.lw),
            Right::RemoteRead => field!(mkc.rr),
            Right::RemoteWrite => field!(mkc.rw),
            Right::Atomic => field!(mkc.a),
        })
    }

    pub(super) fn count_entries(&self, entries: &[u8]) {
        let is_valid = |entry: &&[u8]| entry[7] & READABLE != 0;
        let valid = entries.chunks_exact(8).filter(is_valid).count();
        if self.mode == Mode::Pages && valid > 0 {
            record::add(Count::TableEntries, valid);
            record::set(Count::PageShift, self.log_page());
        }
    }
}
