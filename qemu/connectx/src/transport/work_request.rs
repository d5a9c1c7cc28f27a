// SPDX-License-Identifier: MIT OR Apache-2.0

//! Parses a send queue's work request.

use crate::completions::Syndrome;
use crate::layout::{Field, Fields};
use crate::packet::{Address, Extra, LOG_LONGEST_MESSAGE, MTU, Operation, Place};
use crate::segments::Segments;

const OPCODE: Field = Field::bytes(3, 1);
const IS_SIGNALLED: Field = Field::bits(11 * 8 + 4, 1);
const IS_SOLICITED: Field = Field::bits(11 * 8 + 6, 1);
const IMMEDIATE: Field = Field::bytes(12, 4);

const NOP: u32 = 0x00;
const SEND_WITH_INVALIDATE: u32 = 0x01;
const WRITE: u32 = 0x08;
const WRITE_WITH_IMMEDIATE: u32 = 0x09;
const SEND: u32 = 0x0a;
const SEND_WITH_IMMEDIATE: u32 = 0x0b;
const READ: u32 = 0x10;
const COMPARE_SWAP: u32 = 0x11;
const FETCH_ADD: u32 = 0x12;
const CHANGE_KEY: u32 = 0x25;

/// What a queue pair is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Connection,
    Datagrams,
    /// The driver's own pair, which only changes keys.
    KeyChanges,
}

/// What every request starts with.
#[derive(Clone, Copy)]
pub struct Header {
    pub index: u16,
    pub opcode: u32,
    pub is_signalled: bool,
    pub is_solicited: bool,
}

impl Header {
    pub fn parse(index: u16, request: &[u8]) -> Self {
        Self {
            index,
            opcode: request.word(OPCODE),
            is_signalled: request.flag(IS_SIGNALLED),
            is_solicited: request.flag(IS_SOLICITED),
        }
    }
}

/// A datagram's address vector.
#[derive(Clone, Copy)]
pub struct Destination {
    pub address: Address,
    pub queue_key: u32,
    /// The index of the sender's GID, and the receiver's GID.
    pub global: Option<(u32, u128)>,
}

impl Destination {
    fn parse(vector: &[u8]) -> Self {
        let gid = u128::from_be_bytes(vector[32..].try_into().expect("16 bytes"));
        let is_global = vector.flag(Field::bits(28 * 8 + 1, 1));
        Self {
            address: Address {
                lid: vector.word(Field::bytes(14, 2)) as u16,
                queue_pair: vector.word(Field::bytes(9, 3)),
            },
            queue_key: vector.word(Field::bytes(0, 4)),
            global: is_global.then(|| (vector.word(Field::bits(28 * 8 + 4, 8)), gid)),
        }
    }
}

pub enum Work {
    Nothing,
    ChangeKey(Vec<u8>),
    Transfer(Operation, Segments),
    Datagram(Destination, Option<u32>, Segments),
}

fn datagram(request: &[u8]) -> Option<Work> {
    let immediate = match request.word(OPCODE) {
        SEND => None,
        SEND_WITH_IMMEDIATE => Some(request.word(IMMEDIATE)),
        _ => return None,
    };
    // The card does not offer the short form of the vector.
    let (vector, segments) = request[16..].split_at_checked(48)?;
    Some(Work::Datagram(
        Destination::parse(vector),
        immediate,
        Segments::of_send(segments)?,
    ))
}

fn transfer(request: &[u8]) -> Option<Work> {
    let immediate = request.word(IMMEDIATE);
    let remote = request.get(16..32).map(|segment| Place {
        address: segment.long(Field::bytes(0, 8)),
        key: segment.word(Field::bytes(8, 4)),
    });
    let operand = |start: usize| Some(request.get(start..start + 8)?.long(Field::bytes(0, 8)));
    let (operation, size) = match request.word(OPCODE) {
        SEND => (Operation::Send(Extra::Nothing), 16),
        SEND_WITH_IMMEDIATE => (Operation::Send(Extra::Immediate(immediate)), 16),
        SEND_WITH_INVALIDATE => (Operation::Send(Extra::Invalidate(immediate)), 16),
        WRITE => (
            Operation::Write {
                to: remote?,
                immediate: None,
            },
            32,
        ),
        WRITE_WITH_IMMEDIATE => (
            Operation::Write {
                to: remote?,
                immediate: Some(immediate),
            },
            32,
        ),
        READ => (Operation::Read { from: remote? }, 32),
        COMPARE_SWAP => (
            Operation::CompareSwap {
                at: remote?,
                swap: operand(32)?,
                expect: operand(40)?,
            },
            48,
        ),
        FETCH_ADD => (
            Operation::FetchAdd {
                at: remote?,
                add: operand(32)?,
            },
            48,
        ),
        _ => return None,
    };
    Some(Work::Transfer(
        operation,
        Segments::of_send(request.get(size..)?)?,
    ))
}

impl Work {
    pub fn parse(request: Vec<u8>, service: Service) -> Result<Self, Syndrome> {
        let work = match (request.word(OPCODE), service) {
            (NOP, _) => Some(Self::Nothing),
            (CHANGE_KEY, _) => Some(Self::ChangeKey(request)),
            (_, Service::Connection) => transfer(&request),
            (_, Service::Datagrams) => datagram(&request),
            (_, Service::KeyChanges) => None,
        };
        let work = work.ok_or(Syndrome::LocalOperation)?;
        let fits = match &work {
            Self::Transfer(
                Operation::CompareSwap { .. } | Operation::FetchAdd { .. },
                segments,
            ) => segments.length() == 8,
            Self::Transfer(_, segments) => segments.length() <= 1 << LOG_LONGEST_MESSAGE,
            Self::Datagram(.., segments) => segments.length() <= MTU as u64,
            Self::Nothing | Self::ChangeKey(_) => true,
        };
        fits.then_some(work).ok_or(Syndrome::LocalLength)
    }
}
