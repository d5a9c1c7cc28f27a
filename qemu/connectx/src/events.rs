// SPDX-License-Identifier: MIT OR Apache-2.0

//! Event queues, which raise the interrupts.

use crate::bus;
use crate::layout::{Field, Fields, field};
use crate::refusal::{Result, Status, require};
use crate::ring::Ring;

pub const LOG_MOST_QUEUES: u32 = 6;
pub const LOG_MOST_ENTRIES: u32 = 20;
/// A doorbell has only these bits of a consumer's index.
pub const INDEX_MASK: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
pub enum Kind {
    Completion = 0x00,
    CompletionQueueError = 0x04,
    Command = 0x0a,
    PageFault = 0x0c,
    InvalidRequest = 0x10,
    AccessError = 0x11,
    LastReceive = 0x13,
}

pub struct Event {
    pub kind: Kind,
    entry: [u8; 64],
}

impl Event {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            entry: [0; 64],
        }
        .with(Field::bytes(1, 1), kind as u8)
    }

    /// An event of the queue pair or completion queue with this number.
    pub fn about(kind: Kind, number: u32) -> Self {
        Self::new(kind).with(Field::bytes(56, 4), number)
    }

    pub fn with(mut self, field: Field, value: impl Into<u64>) -> Self {
        self.entry.put(field, value);
        self
    }
}

pub struct EventQueue {
    ring: Ring,
    log_size: u32,
    vector: u32,
    /// A bit for each [`Kind`].
    subscriptions: u64,
    produced: u32,
    is_armed: bool,
}

impl EventQueue {
    pub fn new(context: &[u8], subscriptions: u64, pages: &[u8]) -> Result<Self> {
        let log_size = context.word(field!(eqc.log_eq_size));
        let vector = context.word(field!(eqc.intr));
        require(
            log_size <= LOG_MOST_ENTRIES,
            Status::BadParameter,
            "the queue's size",
        )?;
        require(
            vector < bus::vectors(),
            Status::BadParameter,
            "the interrupt vector",
        )?;
        let log_page = context.word(field!(eqc.log_page_size));
        let offset = context.word(field!(eqc.page_offset));
        Ok(Self {
            ring: Ring::new(pages, log_page, offset, 64 << log_size)?,
            log_size,
            vector,
            subscriptions,
            produced: 0,
            is_armed: false,
        })
    }

    pub fn takes(&self, kind: Kind) -> bool {
        (self.subscriptions >> kind as u8) & 1 != 0
    }

    pub fn post(&mut self, Event { mut entry, .. }: Event) {
        entry[63] = ((self.produced >> self.log_size) & 1) as u8;
        let slot = self.produced % (1 << self.log_size);
        self.ring.publish(64 * u64::from(slot), &entry);
        self.produced = self.produced.wrapping_add(1);
        if std::mem::take(&mut self.is_armed) {
            bus::interrupt(self.vector);
        }
    }

    pub fn arm(&mut self, consumed: u32) {
        self.is_armed = self.produced.wrapping_sub(consumed) & INDEX_MASK == 0;
        if !self.is_armed {
            bus::interrupt(self.vector);
        }
    }
}

pub type EventQueues = crate::table::Table<EventQueue>;

impl EventQueues {
    /// Posts an event to the queue that asked for its kind, and returns whether one did.
    pub fn raise(&mut self, event: Event) -> bool {
        let queue = self.iter_mut().find(|queue| queue.takes(event.kind));
        queue.map(|queue| queue.post(event)).is_some()
    }
}
