// SPDX-License-Identifier: MIT OR Apache-2.0

//! The list of a work request's local bytes.

use crate::keys::{Keys, Miss, Right, User};
use crate::layout::{Field, Fields};
use crate::packet::Place;

/// This key ends the list of a receive.
pub const END_OF_LIST: u32 = 0x100;
const IS_INLINE: Field = Field::bits(0, 1);
const INLINE_LENGTH: Field = Field::bits(1, 31);

enum Segment {
    Inline(Vec<u8>),
    Memory(Place, u64),
}

impl Segment {
    fn memory(bytes: &[u8]) -> Self {
        match Place::of_segment(bytes) {
            // The field has no way to say "nothing".
            (start, 0) => Self::Memory(start, 1 << 31),
            (start, length) => Self::Memory(start, length),
        }
    }

    fn length(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Memory(_, length) => *length,
        }
    }
}

pub struct Segments(Vec<Segment>);

impl Segments {
    /// Fails if a segment overruns the request.
    pub fn of_send(mut bytes: &[u8]) -> Option<Self> {
        let mut segments = Vec::new();
        while let Some(head) = bytes.get(..16) {
            let (segment, size) = if head.flag(IS_INLINE) {
                let end = 4 + head.long(INLINE_LENGTH) as usize;
                (
                    Segment::Inline(bytes.get(4..end)?.into()),
                    end.next_multiple_of(16),
                )
            } else {
                (Segment::memory(head), 16)
            };
            segments.push(segment);
            bytes = bytes.get(size..)?;
        }
        Some(Self(segments))
    }

    pub fn of_receive(bytes: &[u8]) -> Self {
        let is_used = |bytes: &&[u8]| Place::of_segment(bytes).0.key != END_OF_LIST;
        Self(
            bytes
                .chunks_exact(16)
                .take_while(is_used)
                .map(Segment::memory)
                .collect(),
        )
    }

    pub fn length(&self) -> u64 {
        self.0.iter().map(Segment::length).sum()
    }

    /// Each segment that a range of the message touches, with the offset and the length in it.
    fn pieces(
        &self,
        mut skip: u64,
        mut left: usize,
    ) -> impl Iterator<Item = (&Segment, u64, usize)> {
        self.0.iter().filter_map(move |segment| {
            let (offset, length) = (
                skip,
                left.min(segment.length().saturating_sub(skip) as usize),
            );
            (skip, left) = (skip.saturating_sub(segment.length()), left - length);
            (length > 0).then_some((segment, offset, length))
        })
    }

    pub fn gather(
        &self,
        keys: &Keys,
        user: User,
        offset: u32,
        length: usize,
    ) -> Result<Vec<u8>, Miss> {
        let mut data = Vec::with_capacity(length);
        for (segment, offset, length) in self.pieces(offset.into(), length) {
            match segment {
                Segment::Inline(bytes) => data.extend(&bytes[offset as usize..][..length]),
                Segment::Memory(start, _) => {
                    data.extend(keys.read(user, start.plus(offset), length, Right::LocalRead)?)
                }
            }
        }
        Ok(data)
    }

    pub fn scatter(
        &self,
        keys: &Keys,
        user: User,
        offset: u32,
        mut data: &[u8],
    ) -> Result<(), Miss> {
        for (segment, offset, length) in self.pieces(offset.into(), data.len()) {
            let Segment::Memory(start, _) = segment else {
                return Err(Miss::Denied);
            };
            keys.write(user, start.plus(offset), &data[..length], Right::LocalWrite)?;
            data = &data[length..];
        }
        Ok(())
    }
}
