// SPDX-License-Identifier: MIT OR Apache-2.0

//! Works through a send queue, one slice at a time.

use super::datagrams;
use super::faults::{Fault, Queue, Stall};
use super::queue_pair::{Next, QueuePair, Sending, Stage, State};
use super::resources::Resources;
use super::work_request::{Header, Work};
use crate::completions::{self, Completion, MOST_INLINE, Opcode, Syndrome};
use crate::controls::Count;
use crate::keys::Miss;
use crate::layout::{Fields, field};
use crate::packet::{Answer, Body, Request, slice_length};
use crate::port::Port;
use crate::{bus, record};

const RETRY_FOR_EVER: u32 = 7;
/// A sender may wait longer than it is asked to, and an emulated receiver is slow.
const SHORTEST_WAIT: u64 = 5_000_000;

enum Progress {
    Unfinished(Next),
    Finished(Completion),
}

type Outcome = Result<Progress, Syndrome>;

fn sent(length: u32) -> Completion {
    Completion::new(Opcode::Sent).with(completions::LENGTH, length)
}

struct Requester<'a> {
    pair: &'a QueuePair,
    sending: &'a mut Sending,
    resources: &'a mut Resources,
    port: &'a mut Port,
}

impl Requester<'_> {
    fn step(&mut self) -> Outcome {
        match std::mem::replace(&mut self.sending.stage, Stage::Due(0)) {
            Stage::Due(time) if time > bus::now() => self.stay(Stage::Due(time), Next::At(time)),
            Stage::Due(_) => self.issue(),
            Stage::Sent(serial) => self.stay(Stage::Sent(serial), Next::Idle),
            Stage::Answered(Answer::Done(data)) => self.accept(data),
            Stage::Answered(Answer::Failed(syndrome)) => Err(syndrome),
            Stage::Answered(Answer::NotReady(code)) => self.defer(code),
            Stage::Answered(Answer::Dropped) => self.time_out(),
        }
    }

    fn stay(&mut self, stage: Stage, next: Next) -> Outcome {
        self.sending.stage = stage;
        Ok(Progress::Unfinished(next))
    }

    fn retry_after(&mut self, nanoseconds: u64) -> Outcome {
        let time = bus::now() + nanoseconds.max(SHORTEST_WAIT);
        self.stay(Stage::Due(time), Next::At(time))
    }

    fn defer(&mut self, code: u32) -> Outcome {
        let retries = self.pair.context.word(field!(qpc.rnr_retry));
        if retries != RETRY_FOR_EVER {
            self.sending.deferrals += 1;
        }
        if self.sending.deferrals > retries {
            return Err(Syndrome::NotReadyRetriesExceeded);
        }
        // The time doubles with every second code, from 10 µs. Code 0 is the longest.
        self.retry_after(
            10_000
                << if (1..32).contains(&code) {
                    code.div_ceil(2)
                } else {
                    16
                },
        )
    }

    fn time_out(&mut self) -> Outcome {
        let timeout = self
            .pair
            .context
            .word(field!(qpc.primary_address_path.ack_timeout));
        if timeout == 0 {
            // That is a sender's wish to wait for ever.
            return self.stay(Stage::Sent(0), Next::Idle);
        }
        self.sending.drops += 1;
        self.retry_after(4096 << timeout)
    }

    fn miss(&mut self, miss: Miss, queue: Queue) -> Outcome {
        let fault = Fault::Local {
            queue,
            number: self.pair.number,
            index: self.sending.header.index,
        };
        if miss == Miss::Absent && self.sending.stall.begin(fault, self.resources) {
            return Ok(Progress::Unfinished(Next::Idle));
        }
        Err(Syndrome::LocalProtection)
    }

    fn issue(&mut self) -> Outcome {
        let (pair, keys) = (self.pair, &mut self.resources.keys);
        let (offset, is_solicited) = (self.sending.done, self.sending.header.is_solicited);
        if self.sending.drops > pair.context.word(field!(qpc.retry_count)) {
            return Err(Syndrome::RetriesExceeded);
        }
        match &self.sending.work {
            Work::Nothing => Ok(Progress::Finished(sent(0))),
            Work::ChangeKey(request) => {
                let is_kernels = pair.context.flag(field!(qpc.rlky));
                if is_kernels && std::mem::take(&mut self.resources.refuses_key_change) {
                    record::add(Count::RefusedKeyChanges, 1);
                    return Err(Syndrome::KeyChange);
                }
                keys.change(request, pair.user(), is_kernels)?;
                Ok(Progress::Finished(sent(0)))
            }
            Work::Datagram(to, immediate, segments) => {
                let length = segments.length() as u32;
                match segments.gather(keys, pair.user(), 0, length as usize) {
                    Ok(data) => {
                        datagrams::send(pair, *to, *immediate, is_solicited, data, self.port)?
                    }
                    Err(miss) => return self.miss(miss, Queue::Gathering),
                }
                Ok(Progress::Finished(sent(length)))
            }
            &Work::Transfer(operation, ref segments) => {
                let length = segments.length() as u32;
                let outgoing = if operation.fetches() {
                    0
                } else {
                    slice_length(length, offset)
                };
                let data = match segments.gather(keys, pair.user(), offset, outgoing) {
                    Ok(data) => data,
                    Err(miss) => return self.miss(miss, Queue::Gathering),
                };
                let serial = self.port.next_serial();
                let request = Request {
                    serial,
                    operation,
                    is_solicited,
                    length,
                    offset,
                    data,
                };
                self.port
                    .send(pair.number, pair.peer(), Body::Request(request));
                self.stay(Stage::Sent(serial), Next::Idle)
            }
        }
    }

    fn accept(&mut self, data: Vec<u8>) -> Outcome {
        let Work::Transfer(operation, segments) = &self.sending.work else {
            return Err(Syndrome::BadResponse);
        };
        let (length, offset) = (segments.length() as u32, self.sending.done);
        let slice = slice_length(length, offset);
        if data.len() != if operation.fetches() { slice } else { 0 } {
            return Err(Syndrome::BadResponse);
        }
        let may_inline =
            self.sending.header.is_signalled && self.pair.context.flag(field!(qpc.cs_req));
        if may_inline && !data.is_empty() && length as usize <= MOST_INLINE {
            return Ok(Progress::Finished(sent(length).carrying(&data)));
        }
        if let Err(miss) = segments.scatter(&self.resources.keys, self.pair.user(), offset, &data) {
            // An atomic must not be asked for again.
            self.sending.stage = Stage::Answered(Answer::Done(data));
            return self.miss(miss, Queue::Scattering);
        }
        self.sending.done += slice as u32;
        if self.sending.done == length {
            return Ok(Progress::Finished(sent(length)));
        }
        (self.sending.drops, self.sending.deferrals) = (0, 0);
        self.issue()
    }
}

fn fail(
    pair: &mut QueuePair,
    header: Header,
    syndrome: Syndrome,
    resources: &mut Resources,
) -> Next {
    pair.state = State::Error;
    pair.complete_send(
        header,
        Completion::failure(Opcode::SendFailed, syndrome),
        resources,
    );
    Next::Now
}

/// Starts on the next request, if one is posted.
fn begin(pair: &mut QueuePair) -> Option<Result<Sending, (Header, Syndrome)>> {
    let (index, request) = pair.queues.take_send()?;
    let header = Header::parse(index, &request);
    let start = |work| Sending {
        header,
        work,
        stage: Stage::Due(0),
        stall: Stall::None,
        done: 0,
        drops: 0,
        deferrals: 0,
    };
    Some(
        Work::parse(request, pair.service)
            .map(start)
            .map_err(|syndrome| (header, syndrome)),
    )
}

pub fn advance(pair: &mut QueuePair, resources: &mut Resources, port: &mut Port) -> Next {
    if !matches!(pair.state, State::ReadyToSend | State::Error) {
        return Next::Idle;
    }
    let mut sending = match pair.sending.take().map(Ok).or_else(|| begin(pair)) {
        None => return Next::Idle,
        Some(Ok(Sending { header, .. }) | Err((header, _))) if pair.state == State::Error => {
            return fail(pair, header, Syndrome::Flushed, resources);
        }
        Some(Err((header, syndrome))) => return fail(pair, header, syndrome, resources),
        Some(Ok(sending)) => sending,
    };
    let outcome = match sending.stall {
        Stall::None => Requester {
            pair,
            sending: &mut sending,
            resources,
            port,
        }
        .step(),
        Stall::Waiting(_) => Ok(Progress::Unfinished(Next::Idle)),
        Stall::Refused => Err(Syndrome::LocalProtection),
    };
    match outcome {
        Ok(Progress::Unfinished(next)) => {
            pair.sending = Some(sending);
            next
        }
        Ok(Progress::Finished(completion)) => {
            if sending.header.is_signalled {
                pair.complete_send(sending.header, completion, resources);
            }
            Next::Now
        }
        Err(syndrome) => fail(pair, sending.header, syndrome, resources),
    }
}
