// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads and writes through a key. Nothing is cached: each access walks the table.

use super::key::{Key, Keys, Mode, NULL_KEY, READABLE, Right, User, WRITABLE};
use crate::controls::Count;
use crate::layout::{Field, Fields, field};
use crate::packet::Place;
use crate::{bus, record};

pub const MOST_INDIRECTIONS: u32 = 4;

/// Why an access moved no byte.
#[derive(Clone, Copy, PartialEq)]
pub enum Miss {
    /// The key does not allow it.
    Denied,
    /// The key allows it, but its table has no such page. The driver may yet supply one.
    Absent,
}

/// Bytes on the bus, or nowhere for the null key.
struct Span {
    address: Option<u64>,
    length: usize,
}

struct Walk<'a> {
    keys: &'a Keys,
    user: User,
    spans: Vec<Span>,
}

impl Walk<'_> {
    fn visit(&mut self, at: Place, length: u64, right: Right, depth: u32) -> Result<(), Miss> {
        if length == 0 {
            return Ok(());
        }
        if at.key == NULL_KEY && matches!(right, Right::LocalRead | Right::LocalWrite) {
            self.add(None, length);
            return Ok(());
        }
        let (key, offset) = self.keys.admit(self.user, at, length, right)?;
        match key.mode {
            Mode::Physical => {
                self.add(Some(at.address), length);
                Ok(())
            }
            Mode::Pages => self.pages(key, offset, length, right),
            Mode::Indirect if depth < MOST_INDIRECTIONS => {
                self.ranges(key, offset, length, right, depth)
            }
            Mode::Indirect => Err(Miss::Denied),
        }
    }

    fn add(&mut self, address: Option<u64>, length: u64) {
        self.spans.push(Span {
            address,
            length: length as usize,
        });
    }

    fn pages(&mut self, key: &Key, offset: u64, length: u64, right: Right) -> Result<(), Miss> {
        if key.log_page() < 12 {
            return Err(Miss::Denied);
        }
        let page = 1u64 << key.log_page();
        let first = key.context.long(field!(mkc.start_addr)) % page;
        let mut at = first.checked_add(offset).ok_or(Miss::Denied)?;
        let end = at.checked_add(length).ok_or(Miss::Denied)?;
        while at < end {
            let entry = key.table.chunks_exact(8).nth((at / page) as usize);
            let entry = entry.ok_or(Miss::Denied)?;
            if entry[7] & if right.writes() { WRITABLE } else { READABLE } == 0 {
                return Err(Miss::Absent);
            }
            // Like a card, it ignores the bits of an address that lie within the page.
            let base = entry.long(Field::bytes(0, 8)) / page * page;
            let step = (end - at).min(page - at % page);
            self.add(Some(base + at % page), step);
            at += step;
        }
        Ok(())
    }

    fn ranges(
        &mut self,
        key: &Key,
        mut skip: u64,
        mut left: u64,
        right: Right,
        depth: u32,
    ) -> Result<(), Miss> {
        let right = if right.writes() {
            Right::LocalWrite
        } else {
            Right::LocalRead
        };
        for entry in key.table.chunks_exact(16) {
            let (start, length) = Place::of_segment(entry);
            let step = left.min(length.saturating_sub(skip));
            self.visit(start.plus(skip), step, right, depth + 1)?;
            (skip, left) = (skip.saturating_sub(length), left - step);
            if left == 0 {
                return Ok(());
            }
        }
        Err(Miss::Denied)
    }
}

impl Keys {
    /// Checks a key's name, owner, rights and bounds. Returns it, and the offset of `at` in it.
    pub fn admit(
        &self,
        user: User,
        at: Place,
        length: u64,
        right: Right,
    ) -> Result<(&Key, u64), Miss> {
        let key = self.get(at.key >> 8).map_err(|_| Miss::Denied)?;
        let offset = at
            .address
            .checked_sub(key.context.long(field!(mkc.start_addr)));
        let offset = offset.ok_or(Miss::Denied)?;
        let end = offset.checked_add(length).ok_or(Miss::Denied)?;
        let fits =
            key.context.flag(field!(mkc.length64)) || end <= key.context.long(field!(mkc.len));
        let is_allowed = fits && key.serves(at.key, user) && key.grants(right);
        is_allowed.then_some((key, offset)).ok_or(Miss::Denied)
    }

    fn translate(
        &self,
        user: User,
        at: Place,
        length: usize,
        right: Right,
    ) -> Result<Vec<Span>, Miss> {
        let mut walk = Walk {
            keys: self,
            user,
            spans: Vec::new(),
        };
        walk.visit(at, length as u64, right, 0)?;
        record::add(Count::Bytes, length);
        Ok(walk.spans)
    }

    pub fn read(
        &self,
        user: User,
        from: Place,
        length: usize,
        right: Right,
    ) -> Result<Vec<u8>, Miss> {
        let mut data = Vec::with_capacity(length);
        for span in self.translate(user, from, length, right)? {
            let start = data.len();
            data.resize(start + span.length, 0);
            if let Some(address) = span.address {
                bus::read(address, &mut data[start..]);
            }
        }
        Ok(data)
    }

    pub fn write(&self, user: User, to: Place, mut data: &[u8], right: Right) -> Result<(), Miss> {
        for span in self.translate(user, to, data.len(), right)? {
            let (piece, rest) = data.split_at(span.length);
            if let Some(address) = span.address {
                bus::write(address, piece);
            }
            data = rest;
        }
        Ok(())
    }
}
