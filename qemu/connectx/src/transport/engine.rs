// SPDX-License-Identifier: MIT OR Apache-2.0

//! Hands packets to the queue pairs, and gives a turn to each that has something to do.

use super::faults::Stall;
use super::queue_pair::{Next, QueuePair, Serving, Stage};
use super::resources::Resources;
use super::{datagrams, requester, responder};
use crate::bus;
use crate::packet::{Answer, Body, Packet};
use crate::port::Port;
use crate::refusal::Result;
use crate::table::Table;
use std::collections::BTreeMap;

pub const LOG_MOST_QUEUE_PAIRS: u32 = 14;
/// The numbers below are InfiniBand's own.
const FIRST_QUEUE_PAIR: u32 = 0x40;

pub struct Engine {
    pub pairs: Table<QueuePair>,
    pub resources: Resources,
    /// The pairs that are not idle, each with the time of its next turn.
    turns: BTreeMap<u32, u64>,
}

impl Default for Engine {
    fn default() -> Self {
        let numbers = FIRST_QUEUE_PAIR..1 << LOG_MOST_QUEUE_PAIRS;
        Self {
            // There are no sequence numbers that would keep an old peer from a new pair.
            pairs: Table::new("a queue pair", numbers).reusing_late(),
            resources: Resources::default(),
            turns: BTreeMap::new(),
        }
    }
}

impl Engine {
    pub fn wake(&mut self, pair: u32) {
        if self.pairs.get(pair).is_ok() {
            self.turns.insert(pair, 0);
        }
    }

    pub fn destroy_pair(&mut self, number: u32, port: &mut Port) -> Result<()> {
        self.pairs.remove(number)?.answer(Answer::Dropped, port);
        Ok(())
    }

    /// Destroys every object.
    pub fn clear(&mut self, port: &mut Port) {
        for pair in std::mem::take(self).pairs.iter_mut() {
            pair.answer(Answer::Dropped, port);
        }
    }

    /// Ends a page fault. Its pair may have been reset or destroyed since.
    pub fn resume(&mut self, token: u32, has_failed: bool) {
        for pair in self.pairs.iter_mut() {
            let sending = pair.sending.as_mut().map(|sending| &mut sending.stall);
            let serving = pair.serving.as_mut().map(|serving| &mut serving.stall);
            if sending
                .into_iter()
                .chain(serving)
                .any(|stall| stall.end(token, has_failed))
            {
                self.turns.insert(pair.number, 0);
            }
        }
    }

    fn deliver(&mut self, Packet { from, to, body }: Packet, port: &mut Port) {
        let pair = self
            .pairs
            .get_mut(to.queue_pair)
            .ok()
            .filter(|_| to.lid == port.lid);
        match (pair, body) {
            (Some(pair), Body::Request(request)) if pair.peer().lid == from.lid => {
                pair.answer(Answer::Dropped, port);
                pair.serving = Some(Serving {
                    peer: from,
                    request,
                    stall: Stall::None,
                });
            }
            (_, Body::Request(request)) => {
                port.send(
                    to.queue_pair,
                    from,
                    Body::Answer(request.serial, Answer::Dropped),
                );
            }
            (Some(pair), Body::Answer(serial, answer)) => {
                let stage = pair.sending.as_mut().map(|sending| &mut sending.stage);
                if let Some(stage) =
                    stage.filter(|stage| matches!(stage, Stage::Sent(sent) if *sent == serial))
                {
                    *stage = Stage::Answered(answer);
                }
            }
            (Some(pair), Body::Datagram(datagram)) => {
                datagrams::receive(pair, from, datagram, &mut self.resources);
            }
            (None, _) => {}
        }
        self.wake(to.queue_pair);
    }

    /// Moves each pair on by a slice at most. Returns the time of the next round, if one is needed.
    pub fn round(&mut self, port: &mut Port) -> Option<u64> {
        while let Some(packet) = port.next_arrival() {
            self.deliver(packet, port);
        }
        let now = bus::now();
        self.turns.retain(|&number, turn| {
            if *turn > now {
                return true;
            }
            let Ok(pair) = self.pairs.get_mut(number) else {
                return false;
            };
            let next = responder::advance(pair, &mut self.resources, port);
            *turn = match next.min(requester::advance(pair, &mut self.resources, port)) {
                Next::Now => 0,
                Next::At(time) => time,
                Next::Idle => return false,
            };
            true
        });
        port.exchange();
        let arrivals = port.has_arrivals().then_some(0);
        self.turns.values().copied().chain(arrivals).min()
    }
}
