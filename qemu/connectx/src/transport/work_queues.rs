// SPDX-License-Identifier: MIT OR Apache-2.0

//! A queue pair's buffer: its receive queue, if it has one, and then its send queue.

use crate::bus;
use crate::layout::{Fields, field};
use crate::receives::{LOG_LARGEST_ENTRY, LOG_MOST_ENTRIES, Receive};
use crate::refusal::{Refusal, Result, Status, require};
use crate::ring::Ring;
use crate::segments::Segments;

pub const LARGEST_SEND_REQUEST: u32 = 1024;
/// A send request fills one or more blocks.
const BLOCK: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Receives {
    None,
    Own { entries: u32, stride: usize },
    Shared(u32),
}

pub struct WorkQueues {
    pub(super) receives: Receives,
    ring: Ring,
    /// The driver's two counters: of receives, and of the blocks of sends.
    record: u64,
    send_start: u64,
    send_blocks: u32,
    next_receive: u16,
    next_send: u16,
}

impl WorkQueues {
    pub fn new(context: &[u8], pages: &[u8]) -> Result<Self> {
        let log_receives = context.word(field!(qpc.log_rq_size));
        let log_stride = 4 + context.word(field!(qpc.log_rq_stride));
        let (receives, send_start) = match context.word(field!(qpc.rq_type)) {
            0 => {
                let fits = log_receives <= LOG_MOST_ENTRIES && log_stride <= LOG_LARGEST_ENTRY;
                require(fits, Status::BadParameter, "the receive queue's size")?;
                let (entries, stride) = (1 << log_receives, 1 << log_stride);
                (
                    Receives::Own { entries, stride },
                    1 << (log_receives + log_stride),
                )
            }
            1 => (
                Receives::Shared(context.word(field!(qpc.srqn_rmpn_xrqn))),
                0,
            ),
            3 => (Receives::None, 0),
            _ => return Err(Refusal(Status::BadParameter, "the kind of receive queue")),
        };
        let has_sends = !context.flag(field!(qpc.no_sq));
        let send_blocks = u32::from(has_sends) << context.word(field!(qpc.log_sq_size));
        let length = send_start + u64::from(send_blocks) * BLOCK as u64;
        let log_page = context.word(field!(qpc.log_page_size));
        Ok(Self {
            receives,
            ring: Ring::new(
                pages,
                log_page,
                context.word(field!(qpc.page_offset)),
                length,
            )?,
            record: context.long(field!(qpc.dbr_addr)),
            send_start,
            send_blocks,
            next_receive: 0,
            next_send: 0,
        })
    }

    pub fn shared_queue(&self) -> Option<u32> {
        match self.receives {
            Receives::Shared(number) => Some(number),
            _ => None,
        }
    }

    pub(super) fn rewind(&mut self) {
        (self.next_receive, self.next_send) = (0, 0);
    }

    /// Whether the counter at this offset of the record is past `next`, by no more than a queue holds.
    fn is_posted(&self, counter: u64, next: u16, size: u32) -> bool {
        let posted = bus::read_counter(self.record.wrapping_add(counter)) as u16;
        (1..=size).contains(&posted.wrapping_sub(next).into())
    }

    /// Takes a receive from the pair's own queue.
    pub(super) fn take_receive(&mut self, domain: u32) -> Option<Receive> {
        let (Receives::Own { entries, stride }, index) = (self.receives, self.next_receive) else {
            return None;
        };
        if !self.is_posted(0, index, entries) {
            return None;
        }
        let mut entry = vec![0; stride];
        self.ring.read(
            u64::from(u32::from(index) % entries) * stride as u64,
            &mut entry,
        );
        self.next_receive = index.wrapping_add(1);
        Some(Receive {
            index,
            domain,
            segments: Segments::of_receive(&entry),
        })
    }

    fn take_block(&mut self) -> [u8; BLOCK] {
        let (slot, mut block) = (u32::from(self.next_send) % self.send_blocks, [0; BLOCK]);
        self.ring
            .read(self.send_start + u64::from(slot) * BLOCK as u64, &mut block);
        self.next_send = self.next_send.wrapping_add(1);
        block
    }

    /// Returns the index and the bytes of the next send request, which has 16 at least.
    pub(super) fn take_send(&mut self) -> Option<(u16, Vec<u8>)> {
        let index = self.next_send;
        if self.send_blocks == 0 || !self.is_posted(4, index, self.send_blocks) {
            return None;
        }
        let mut request = self.take_block().to_vec();
        let length = 16 * usize::from(request[7] & 0x3f).max(1);
        while request.len() < length {
            request.extend(self.take_block());
        }
        request.truncate(length);
        Some((index, request))
    }
}
