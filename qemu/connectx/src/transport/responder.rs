// SPDX-License-Identifier: MIT OR Apache-2.0

//! Serves a peer's requests, and flushes the receives of a pair that has failed.

use super::faults::{Fault, Queue, Stall};
use super::queue_pair::{Next, QueuePair, State};
use super::resources::Resources;
use super::work_queues::Receives;
use super::work_request::Service;
use crate::bus;
use crate::completions::{self, Completion, MOST_INLINE, Opcode, Syndrome};
use crate::events::{Event, Kind};
use crate::keys::{Miss, Right, User};
use crate::layout::{Fields, field};
use crate::packet::{Answer, Extra, Operation, Place, Request, slice_length};
use crate::port::Port;

/// A receive is posted without a doorbell, so a failed pair looks for more this often.
const FLUSH_INTERVAL: u64 = 50_000_000;

/// Why a slice is not done.
enum Setback {
    Stalled,
    NoReceive,
    Failed(Syndrome),
}

struct Responder<'a> {
    pair: &'a mut QueuePair,
    request: &'a Request,
    stall: &'a mut Stall,
    resources: &'a mut Resources,
}

impl Responder<'_> {
    fn serve(&mut self) -> Result<Vec<u8>, Setback> {
        let Request {
            operation,
            length,
            offset,
            ref data,
            ..
        } = *self.request;
        let slice = slice_length(length, offset);
        if data.len() != if operation.fetches() { 0 } else { slice } {
            return Err(self.refuse(Kind::InvalidRequest, Syndrome::RemoteInvalidRequest));
        }
        let is_last = offset as usize + slice == length as usize;
        match operation {
            Operation::Send(extra) => self.receive(extra, is_last)?,
            Operation::Write { to, immediate } => self.write(to, immediate.filter(|_| is_last))?,
            Operation::Read { from } => return self.read(from, Right::RemoteRead),
            Operation::FetchAdd { at, add } => return self.atomic(at, |old| old.wrapping_add(add)),
            Operation::CompareSwap { at, expect, swap } => {
                return self.atomic(at, |old| if old == expect { swap } else { old });
            }
        }
        Ok(Vec::new())
    }

    /// Fails the pair, with an event since no receive is there to tell the owner.
    fn refuse(&mut self, kind: Kind, syndrome: Syndrome) -> Setback {
        self.pair.state = State::Error;
        self.resources
            .events
            .raise(Event::about(kind, self.pair.number));
        Setback::Failed(syndrome)
    }

    fn deny(&mut self) -> Setback {
        self.refuse(Kind::AccessError, Syndrome::RemoteAccess)
    }

    /// Checks the whole message, so that one which ends out of bounds changes nothing.
    /// Returns the place of this slice.
    fn admit(&mut self, start: Place, right: Right) -> Result<Place, Setback> {
        let is_enabled = self.pair.context.flag(match right {
            Right::Atomic => field!(qpc.rae),
            Right::RemoteWrite => field!(qpc.rwe),
            _ => field!(qpc.rre),
        });
        let (keys, length) = (&self.resources.keys, self.request.length.into());
        let is_allowed = length == 0 || keys.admit(self.pair.user(), start, length, right).is_ok();
        if is_enabled && is_allowed && *self.stall != Stall::Refused {
            return Ok(start.plus(self.request.offset.into()));
        }
        Err(self.deny())
    }

    fn miss(&mut self, miss: Miss, at: Place, right: Right) -> Setback {
        let length = self.request.length.saturating_sub(self.request.offset);
        let fault = Fault::Remote {
            at,
            length,
            writes: right.writes(),
        };
        if miss == Miss::Absent && self.stall.begin(fault, self.resources) {
            return Setback::Stalled;
        }
        self.deny()
    }

    fn read(&mut self, start: Place, right: Right) -> Result<Vec<u8>, Setback> {
        let at = self.admit(start, right)?;
        let length = slice_length(self.request.length, self.request.offset);
        let data = self
            .resources
            .keys
            .read(self.pair.user(), at, length, right);
        data.map_err(|miss| self.miss(miss, at, right))
    }

    fn store(&mut self, start: Place, data: &[u8], right: Right) -> Result<(), Setback> {
        let at = self.admit(start, right)?;
        let result = self.resources.keys.write(self.pair.user(), at, data, right);
        result.map_err(|miss| self.miss(miss, at, right))
    }

    fn atomic(&mut self, at: Place, change: impl FnOnce(u64) -> u64) -> Result<Vec<u8>, Setback> {
        if at.address % 8 != 0 || (self.request.offset, self.request.length) != (0, 8) {
            return Err(self.refuse(Kind::InvalidRequest, Syndrome::RemoteInvalidRequest));
        }
        let old = self.read(at, Right::Atomic)?;
        let new = change(u64::from_le_bytes(old[..].try_into().expect("8 bytes")));
        self.store(at, &new.to_le_bytes(), Right::Atomic)?;
        Ok(old)
    }

    fn completion(&self, opcode: Opcode, immediate: u32) -> Completion {
        Completion::new(opcode)
            .with(completions::IMMEDIATE, immediate)
            .with(completions::LENGTH, self.request.length)
            .with(completions::SOLICITED, self.request.is_solicited)
            .with(completions::SOURCE_LID, self.pair.peer().lid)
            .with(completions::SOURCE_QUEUE_PAIR, self.pair.peer().queue_pair)
    }

    fn write(&mut self, to: Place, immediate: Option<u32>) -> Result<(), Setback> {
        if immediate.is_some() && !self.pair.claim_receive(self.resources) {
            return Err(Setback::NoReceive);
        }
        self.store(to, &self.request.data, Right::RemoteWrite)?;
        if let Some(immediate) = immediate {
            let completion = self.completion(Opcode::WrittenWithImmediate, immediate);
            self.pair.complete_receive(completion, self.resources);
        }
        Ok(())
    }

    fn fail_receive(&mut self, ours: Syndrome, theirs: Syndrome) -> Setback {
        self.pair.fail_receive(ours, self.resources);
        Setback::Failed(theirs)
    }

    /// Puts the slice into a posted receive, unless it is to go into the completion.
    fn fill_receive(&mut self, is_inline: bool) -> Result<(), Setback> {
        self.pair.claim_receive(self.resources);
        let receive = self.pair.receive.as_ref().ok_or(Setback::NoReceive)?;
        let Request {
            offset, ref data, ..
        } = *self.request;
        if u64::from(offset) + data.len() as u64 > receive.segments.length() {
            return Err(self.fail_receive(Syndrome::LocalLength, Syndrome::RemoteInvalidRequest));
        }
        let user = User {
            domain: receive.domain,
            ..self.pair.user()
        };
        let result = match *self.stall {
            Stall::Refused => Err(Miss::Denied),
            _ if is_inline => Ok(()),
            _ => receive
                .segments
                .scatter(&self.resources.keys, user, offset, data),
        };
        let (queue, number) = match self.pair.queues.shared_queue() {
            Some(number) => (Queue::SharedReceive, number),
            None => (Queue::Receive, self.pair.number),
        };
        let fault = Fault::Local {
            queue,
            number,
            index: receive.index,
        };
        match result {
            Ok(()) => Ok(()),
            Err(Miss::Absent) if self.stall.begin(fault, self.resources) => Err(Setback::Stalled),
            Err(_) => Err(self.fail_receive(Syndrome::LocalProtection, Syndrome::RemoteOperation)),
        }
    }

    fn receive(&mut self, extra: Extra, is_last: bool) -> Result<(), Setback> {
        let is_small = (1..=MOST_INLINE).contains(&(self.request.length as usize));
        let is_inline = is_small && self.pair.context.flag(field!(qpc.cs_res));
        self.fill_receive(is_inline)?;
        if !is_last {
            return Ok(());
        }
        let mut completion = match extra {
            Extra::Nothing => self.completion(Opcode::Received, 0),
            Extra::Immediate(value) => self.completion(Opcode::ReceivedWithImmediate, value),
            Extra::Invalidate(key) if self.resources.keys.invalidate(key, self.pair.user()) => {
                self.completion(Opcode::ReceivedWithInvalidate, key)
            }
            Extra::Invalidate(_) => return Err(self.deny()),
        };
        if is_inline {
            completion = completion.carrying(&self.request.data);
        }
        self.pair.complete_receive(completion, self.resources);
        Ok(())
    }
}

fn flush(pair: &mut QueuePair, resources: &mut Resources) -> Next {
    let has_own_queue = matches!(pair.queues.receives, Receives::Own { .. });
    if pair.receive.is_some() || has_own_queue && pair.claim_receive(resources) {
        pair.fail_receive(Syndrome::Flushed, resources);
        return Next::Now;
    }
    if pair.queues.shared_queue().is_some() && !pair.has_left_shared_queue {
        pair.has_left_shared_queue = true;
        resources
            .events
            .raise(Event::about(Kind::LastReceive, pair.number));
    }
    if has_own_queue {
        // All such pairs look at the same moments.
        return Next::At((bus::now() + 1).next_multiple_of(FLUSH_INTERVAL));
    }
    Next::Idle
}

fn respond(pair: &mut QueuePair, resources: &mut Resources, port: &mut Port) {
    let Some(mut serving) = pair.serving.take_if(|serving| !serving.stall.is_waiting()) else {
        return;
    };
    let (request, stall) = (&serving.request, &mut serving.stall);
    let outcome = Responder {
        pair,
        request,
        stall,
        resources,
    }
    .serve();
    pair.serving = Some(serving);
    let answer = match outcome {
        Ok(data) => Answer::Done(data),
        Err(Setback::Stalled) => return,
        Err(Setback::NoReceive) => Answer::NotReady(pair.context.word(field!(qpc.min_rnr_nak))),
        Err(Setback::Failed(syndrome)) => Answer::Failed(syndrome),
    };
    pair.answer(answer, port);
}

pub fn advance(pair: &mut QueuePair, resources: &mut Resources, port: &mut Port) -> Next {
    if pair.listens_for(Service::Connection) {
        respond(pair, resources, port);
    } else {
        pair.answer(Answer::Dropped, port);
    }
    match pair.state {
        State::Error => flush(pair, resources),
        _ => Next::Idle,
    }
}
