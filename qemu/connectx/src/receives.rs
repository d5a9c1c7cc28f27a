// SPDX-License-Identifier: MIT OR Apache-2.0

//! Posted receives, and the queue of them that several queue pairs share.

use crate::bus;
use crate::layout::{Field, Fields, field};
use crate::refusal::{Result, Status, require};
use crate::ring::Ring;
use crate::segments::Segments;

pub const LOG_MOST_SHARED_QUEUES: u32 = 10;
pub const LOG_MOST_ENTRIES: u32 = 15;
pub const LOG_LARGEST_ENTRY: u32 = 9;

/// A receive that has been taken from its queue.
pub struct Receive {
    pub index: u16,
    /// The protection domain of that queue.
    pub domain: u32,
    pub segments: Segments,
}

/// Its entries form a list, each with the index of the next in its first 16 bytes.
pub struct SharedQueue {
    pub domain: u32,
    ring: Ring,
    log_size: u32,
    log_stride: u32,
    record: u64,
    head: u16,
    taken: u16,
}

impl SharedQueue {
    pub fn new(context: &[u8], pages: &[u8]) -> Result<Self> {
        let log_size = context.word(field!(wq.log_wq_sz));
        let log_stride = context.word(field!(wq.log_wq_stride));
        require(
            log_size <= LOG_MOST_ENTRIES,
            Status::BadParameter,
            "the queue's size",
        )?;
        let is_usable = (5..=LOG_LARGEST_ENTRY).contains(&log_stride);
        require(is_usable, Status::BadParameter, "the size of an entry")?;
        let log_page = context.word(field!(wq.log_wq_pg_sz));
        let offset = context.word(field!(wq.page_offset));
        Ok(Self {
            domain: context.word(field!(wq.pd)),
            ring: Ring::new(pages, log_page, offset, 1 << (log_size + log_stride))?,
            log_size,
            log_stride,
            record: context.long(field!(wq.dbr_addr)),
            head: 0,
            taken: 0,
        })
    }

    pub fn take(&mut self) -> Option<Receive> {
        if bus::read_counter(self.record) as u16 == self.taken {
            return None;
        }
        let (index, mut entry) = (self.head, vec![0; 1 << self.log_stride]);
        self.ring
            .read(u64::from(index) << self.log_stride, &mut entry);
        self.head = (entry.word(Field::bytes(2, 2)) % (1 << self.log_size)) as u16;
        self.taken = self.taken.wrapping_add(1);
        Some(Receive {
            index,
            domain: self.domain,
            segments: Segments::of_receive(&entry[16..]),
        })
    }
}
