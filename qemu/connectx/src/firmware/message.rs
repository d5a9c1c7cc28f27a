// SPDX-License-Identifier: MIT OR Apache-2.0

//! A command and its reply.

use crate::layout::{Field, Fields, field};
use crate::refusal::{Refusal, Result, Status};

/// Nearly every object has its number here, in commands and in replies.
const NUMBER: Field = field!(dealloc_pd_in.pd);
const TOO_SHORT: Refusal = Refusal(Status::BadInputLength, "the command is too short");

/// It has 16 bytes at least. What lies beyond them is reached through checks.
#[derive(Clone, Copy)]
pub struct Command<'a>(pub &'a [u8]);

impl<'a> Command<'a> {
    pub fn opcode(self) -> u32 {
        self.0.word(field!(nop_in.opcode))
    }

    pub fn modifier(self) -> u32 {
        self.0.word(field!(nop_in.op_mod))
    }

    pub fn number(self) -> u32 {
        self.0.word(NUMBER)
    }

    /// The bytes of a member that is itself a structure.
    pub fn part(self, member: Field) -> Result<&'a [u8]> {
        self.0.get(member.span()).ok_or(TOO_SHORT)
    }

    /// The bytes from a member to the end.
    pub fn rest(self, member: Field) -> Result<&'a [u8]> {
        self.0.get(member.span().start..).ok_or(TOO_SHORT)
    }

    pub fn long(self, field: Field) -> Result<u64> {
        self.part(field).map(|_| self.0.long(field))
    }
}

/// It grows as it is filled, and the driver reads zeros beyond its end.
#[derive(Default)]
pub struct Reply(pub Vec<u8>);

impl Reply {
    pub fn number(number: u32) -> Self {
        Self::default().with(NUMBER, number)
    }

    fn grow(&mut self, length: usize) {
        self.0.resize(self.0.len().max(length), 0);
    }

    pub fn with(mut self, field: Field, value: impl Into<u64>) -> Self {
        self.grow(field.span().end);
        self.0.put(field, value);
        self
    }

    pub fn with_bytes(mut self, member: Field, bytes: &[u8]) -> Self {
        let start = member.span().start;
        self.grow(start + bytes.len());
        self.0[start..][..bytes.len()].copy_from_slice(bytes);
        self
    }
}
