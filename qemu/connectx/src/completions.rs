// SPDX-License-Identifier: MIT OR Apache-2.0

//! Completion queues and their entries.

use crate::events::{Event, EventQueues, INDEX_MASK, Kind};
use crate::layout::{Field, Fields, field};
use crate::refusal::{Result, Status, require};
use crate::ring::Ring;
use crate::{bus, record};
use serde::{Deserialize, Serialize};

pub const LOG_MOST_QUEUES: u32 = 14;
pub const LOG_MOST_ENTRIES: u32 = 22;
/// So many bytes of a message fit into its completion.
pub const MOST_INLINE: usize = 32;

pub const SOURCE_LID: Field = Field::bytes(22, 2);
pub const HAS_GLOBAL_HEADER: Field = Field::bits(24 * 8 + 3, 1);
pub const SOURCE_QUEUE_PAIR: Field = Field::bytes(25, 3);
pub const USER_INDEX: Field = Field::bytes(33, 3);
pub const IMMEDIATE: Field = Field::bytes(36, 4);
pub const LENGTH: Field = Field::bytes(44, 4);
pub const SEND_OPCODE: Field = Field::bytes(56, 1);
pub const QUEUE_PAIR: Field = Field::bytes(57, 3);
pub const REQUEST_INDEX: Field = Field::bytes(60, 2);
pub const SOLICITED: Field = Field::bits(63 * 8 + 6, 1);
const TIME: Field = Field::bytes(48, 8);
const SYNDROME: Field = Field::bytes(55, 1);
const OPCODE: Field = Field::bits(63 * 8, 4);
const HAS_INLINE_DATA: Field = Field::bits(63 * 8 + 5, 1);
const OWNER: Field = Field::bits(63 * 8 + 7, 1);

/// Why a work request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Syndrome {
    LocalLength = 0x01,
    LocalOperation = 0x02,
    LocalProtection = 0x04,
    Flushed = 0x05,
    KeyChange = 0x06,
    BadResponse = 0x10,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetriesExceeded = 0x15,
    NotReadyRetriesExceeded = 0x16,
}

#[derive(Clone, Copy)]
pub enum Opcode {
    Sent = 0,
    WrittenWithImmediate = 1,
    Received = 2,
    ReceivedWithImmediate = 3,
    ReceivedWithInvalidate = 4,
    SendFailed = 13,
    ReceiveFailed = 14,
}

pub struct Completion([u8; 64]);

impl Completion {
    pub fn new(opcode: Opcode) -> Self {
        Self([0; 64])
            .with(OPCODE, opcode as u8)
            .with(TIME, bus::now())
    }

    pub fn failure(opcode: Opcode, syndrome: Syndrome) -> Self {
        Self([0; 64])
            .with(OPCODE, opcode as u8)
            .with(SYNDROME, syndrome as u8)
    }

    pub fn with(mut self, field: Field, value: impl Into<u64>) -> Self {
        self.0.put(field, value);
        self
    }

    /// "Scatter to CQE": the library copies these bytes to their place, with the CPU.
    pub fn carrying(mut self, data: &[u8]) -> Self {
        self.0[..MOST_INLINE][..data.len()].copy_from_slice(data);
        self.with(HAS_INLINE_DATA, true)
    }

    fn is_urgent(&self) -> bool {
        self.0.flag(SOLICITED) || self.0.word(OPCODE) >= Opcode::SendFailed as u32
    }
}

#[derive(PartialEq)]
enum Arming {
    Off,
    Urgent,
    Any,
}

pub struct CompletionQueue {
    pub number: u32,
    pub event_queue: u32,
    ring: Ring,
    log_size: u32,
    stride: u64,
    /// Where the driver says how far it has read. There is none if it does not mind an overrun.
    record: Option<u64>,
    has_overrun: bool,
    produced: u32,
    /// What `produced` was after the last solicited or failed completion.
    urgent: Option<u32>,
    arming: Arming,
}

impl CompletionQueue {
    pub fn new(context: &[u8], pages: &[u8]) -> Result<Self> {
        let log_size = context.word(field!(cqc.log_cq_size));
        let log_stride = 6 + context.word(field!(cqc.cqe_sz));
        require(
            log_size <= LOG_MOST_ENTRIES,
            Status::BadParameter,
            "the queue's size",
        )?;
        require(
            log_stride <= 7,
            Status::BadParameter,
            "the size of an entry",
        )?;
        let log_page = context.word(field!(cqc.log_page_size));
        let offset = context.word(field!(cqc.page_offset));
        let minds_overrun = !context.flag(field!(cqc.oi));
        Ok(Self {
            number: 0,
            event_queue: context.word(field!(cqc.c_eqn_or_apu_element)),
            ring: Ring::new(pages, log_page, offset, 1 << (log_size + log_stride))?,
            log_size,
            stride: 1 << log_stride,
            record: minds_overrun.then(|| context.long(field!(cqc.dbr_addr))),
            has_overrun: false,
            produced: 0,
            urgent: None,
            arming: Arming::Off,
        })
    }

    fn unread(&self, consumed: u32) -> u32 {
        self.produced.wrapping_sub(consumed) & INDEX_MASK
    }

    fn is_full(&self) -> bool {
        let unread = |record| self.unread(bus::read_counter(record));
        self.record
            .is_some_and(|record| unread(record) >= 1 << self.log_size)
    }

    fn report_overrun(&mut self, events: &mut EventQueues) {
        const OVERRUN: u8 = 1;
        self.has_overrun = true;
        record::log(format_args!(
            "completion queue {:#x} has overrun",
            self.number
        ));
        let event = Event::new(Kind::CompletionQueueError).with(Field::bytes(32, 4), self.number);
        events.raise(event.with(Field::bytes(43, 1), OVERRUN));
    }

    pub fn post(&mut self, completion: Completion, events: &mut EventQueues) {
        if self.has_overrun {
            return;
        }
        if self.is_full() {
            return self.report_overrun(events);
        }
        let completion = completion.with(OWNER, (self.produced >> self.log_size) & 1);
        let slot = u64::from(self.produced % (1 << self.log_size));
        self.ring
            .publish((slot + 1) * self.stride - 64, &completion.0);
        self.produced = self.produced.wrapping_add(1);
        if completion.is_urgent() {
            self.urgent = Some(self.produced);
        }
        if self.arming == Arming::Any || self.arming == Arming::Urgent && completion.is_urgent() {
            self.notify(events);
        }
    }

    pub fn arm(&mut self, consumed: u32, only_urgent: bool, events: &mut EventQueues) {
        let unread = self.unread(consumed);
        let is_due = if only_urgent {
            self.arming = Arming::Urgent;
            self.urgent
                .is_some_and(|urgent| self.unread(urgent) < unread)
        } else {
            self.arming = Arming::Any;
            unread > 0
        };
        if is_due {
            self.notify(events);
        }
    }

    fn notify(&mut self, events: &mut EventQueues) {
        self.arming = Arming::Off;
        if let Ok(queue) = events.get_mut(self.event_queue) {
            queue.post(Event::about(Kind::Completion, self.number));
        }
    }
}
