// SPDX-License-Identifier: MIT OR Apache-2.0

//! What travels between two ports, or from a port to itself.
//!
//! A connection has one request in flight, with one slice of a message, and each gets one answer.
//! The cable loses nothing, so where a card would stay silent the answer is [`Answer::Dropped`].

use crate::completions::Syndrome;
use crate::layout::{Field, Fields};
use serde::{Deserialize, Serialize};

/// A key can change between two slices, so that a revoke can fall inside a message.
pub const SLICE: usize = 16 << 10;
/// The most that a datagram holds.
pub const MTU: usize = 4096;
pub const LOG_LONGEST_MESSAGE: u32 = 30;

/// An address under a key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    pub key: u32,
    pub address: u64,
}

impl Place {
    /// Returns the start and the length that a data segment of 16 bytes gives.
    pub fn of_segment(segment: &[u8]) -> (Self, u64) {
        let (key, address) = (
            segment.word(Field::bytes(4, 4)),
            segment.long(Field::bytes(8, 8)),
        );
        (Self { key, address }, segment.long(Field::bytes(0, 4)))
    }

    pub fn plus(self, offset: u64) -> Self {
        Self {
            address: self.address.wrapping_add(offset),
            ..self
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    pub lid: u16,
    pub queue_pair: u32,
}

/// What a send tells the receiver besides its bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Extra {
    Nothing,
    Immediate(u32),
    Invalidate(u32),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Operation {
    Send(Extra),
    Write { to: Place, immediate: Option<u32> },
    Read { from: Place },
    CompareSwap { at: Place, expect: u64, swap: u64 },
    FetchAdd { at: Place, add: u64 },
}

impl Operation {
    /// Whether the bytes travel in the answer.
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Send(_) | Self::Write { .. })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// The answer repeats it.
    pub serial: u64,
    pub operation: Operation,
    pub is_solicited: bool,
    /// The length of the whole message.
    pub length: u32,
    /// Where this slice starts in it.
    pub offset: u32,
    pub data: Vec<u8>,
}

/// The length of the slice at `offset` of a message.
pub fn slice_length(length: u32, offset: u32) -> usize {
    SLICE.min(length.saturating_sub(offset) as usize)
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// With the bytes that were asked for, if any.
    Done(Vec<u8>),
    /// No receive is posted. The number is InfiniBand's code for how long to wait.
    NotReady(u32),
    Failed(Syndrome),
    Dropped,
}

/// The route of a datagram that has a global header.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GlobalRoute {
    pub source: u128,
    pub destination: u128,
}

#[derive(Serialize, Deserialize)]
pub struct Datagram {
    pub queue_key: u32,
    pub route: Option<GlobalRoute>,
    pub immediate: Option<u32>,
    pub is_solicited: bool,
    pub data: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub enum Body {
    Request(Request),
    Answer(u64, Answer),
    Datagram(Datagram),
}

#[derive(Serialize, Deserialize)]
pub struct Packet {
    pub from: Address,
    pub to: Address,
    pub body: Body,
}
