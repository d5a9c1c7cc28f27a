// SPDX-License-Identifier: MIT OR Apache-2.0

//! The work request (UMR) that fills, changes, empties or frees a key, and a peer's invalidation.

use super::key::{Key, Keys, Mode, Right, User};
use crate::completions::Syndrome;
use crate::controls::Count;
use crate::layout::{Field, Fields, field};
use crate::packet::Place;
use crate::record;
use std::ops::Range;

const KEY_NUMBER: Field = Field::bytes(12, 3);
const IS_INLINE: Field = Field::bits(16 * 8, 1);
const MUST_BE_IN_USE: Field = Field::bits(16 * 8 + 1, 1);
const MUST_BE_FREE: Field = Field::bits(16 * 8 + 2, 1);
const HAS_OFFSET: Field = Field::bits(16 * 8 + 3, 1);
const MUST_BE_BOUND_HERE: Field = Field::bits(16 * 8 + 4, 1);
/// The length and the offset count in 16 bytes.
const LENGTH: Field = Field::bytes(20, 2);
const OFFSET_LOW: Field = Field::bytes(22, 2);
const MASK: Field = Field::bytes(24, 8);
const OFFSET_HIGH: Field = Field::bytes(32, 4);
const CONTEXT: Range<usize> = 64..128;

/// The fields that each bit of the mask takes from the request's context.
const MASKED: &[(u32, Field)] = &[
    (0, field!(mkc.len)),
    (0, field!(mkc.length64)),
    (1, field!(mkc.log_page_size)),
    (6, field!(mkc.start_addr)),
    (7, field!(mkc.pd)),
    (8, field!(mkc.en_rinval)),
    (13, field!(mkc.mkey_7_0)),
    (14, field!(mkc.qpn)),
    (17, field!(mkc.lr)),
    (18, field!(mkc.lw)),
    (19, field!(mkc.rr)),
    (20, field!(mkc.rw)),
    (21, field!(mkc.a)),
    (25, field!(mkc.relaxed_ordering_write)),
    (29, field!(mkc.free)),
];

/// The part of the table that the request writes.
fn table_range(request: &[u8]) -> Range<usize> {
    let offset = (request.long(OFFSET_HIGH) << 16) | request.long(OFFSET_LOW);
    let start = if request.flag(HAS_OFFSET) {
        16 * offset as usize
    } else {
        0
    };
    start..start + 16 * request.long(LENGTH) as usize
}

fn objection(key: &Key, request: &[u8], user: User, is_kernels: bool) -> Option<&'static str> {
    let range = table_range(request);
    let is_bound_here = key.context.word(field!(mkc.qpn)) == user.queue_pair;
    let objections = [
        (
            !key.context.flag(field!(mkc.umr_en)),
            "it was not made to be changed",
        ),
        (request.flag(MUST_BE_FREE) && !key.is_free(), "it is in use"),
        (request.flag(MUST_BE_IN_USE) && key.is_free(), "it is free"),
        (
            request.flag(MUST_BE_BOUND_HERE) && !key.is_free() && !is_bound_here,
            "it is not bound to this queue pair",
        ),
        (
            !is_kernels && key.domain() != user.domain,
            "it is in another domain",
        ),
        (
            !is_kernels && key.mode == Mode::Pages && !range.is_empty(),
            "only the kernel may name pages",
        ),
        (
            range.end > key.table.len(),
            "the entries lie beyond its table",
        ),
    ];
    objections
        .into_iter()
        .find_map(|(holds, cause)| holds.then_some(cause))
}

impl Keys {
    /// Carries out a whole request, or nothing of it.
    pub fn change(&mut self, request: &[u8], user: User, is_kernels: bool) -> Result<(), Syndrome> {
        let Err((syndrome, cause)) = self.try_change(request, user, is_kernels) else {
            record::add(Count::KeyChanges, 1);
            return Ok(());
        };
        record::add(Count::RefusedKeyChanges, 1);
        record::log(format_args!(
            "key {:#x} was not changed: {cause}",
            request.word(KEY_NUMBER)
        ));
        Err(syndrome)
    }

    fn try_change(
        &mut self,
        request: &[u8],
        user: User,
        is_kernels: bool,
    ) -> Result<(), (Syndrome, &'static str)> {
        let too_short = (Syndrome::LocalOperation, "the request is too short");
        let missing = |_| (Syndrome::KeyChange, "it does not exist");
        let context = request.get(CONTEXT).ok_or(too_short)?;
        let number = request.word(KEY_NUMBER);
        if let Some(cause) = objection(
            self.get(number).map_err(missing)?,
            request,
            user,
            is_kernels,
        ) {
            return Err((Syndrome::KeyChange, cause));
        }
        let (range, list) = (table_range(request), &request[CONTEXT.end..]);
        let entries = if request.flag(IS_INLINE) || range.is_empty() {
            list.get(..range.len()).ok_or(too_short)?.into()
        } else {
            let (from, length) = Place::of_segment(list.get(..16).ok_or(too_short)?);
            self.read(
                user,
                from,
                range.len().min(length as usize),
                Right::LocalRead,
            )
            .map_err(|_| (Syndrome::LocalProtection, "its entries cannot be read"))?
        };

        let key = self.get_mut(number).map_err(missing)?;
        key.table[range][..entries.len()].copy_from_slice(&entries);
        for &(bit, field) in MASKED {
            if (request.long(MASK) >> bit) & 1 != 0 {
                key.context.copy_fields(context, &[field]);
            }
        }
        key.count_entries(&entries);
        Ok(())
    }

    /// Frees a key at a peer's wish, and returns whether that was allowed.
    pub fn invalidate(&mut self, name: u32, user: User) -> bool {
        let Ok(key) = self.get_mut(name >> 8) else {
            return false;
        };
        let is_allowed = key.serves(name, user) && key.context.flag(field!(mkc.en_rinval));
        if is_allowed {
            key.context.put(field!(mkc.free), true);
        }
        is_allowed
    }
}
