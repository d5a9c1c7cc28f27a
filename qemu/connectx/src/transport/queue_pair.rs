// SPDX-License-Identifier: MIT OR Apache-2.0

//! A queue pair's state.

use super::faults::Stall;
use super::resources::Resources;
use super::work_queues::{Receives, WorkQueues};
use super::work_request::{Header, Service, Work};
use crate::completions::{self, Completion, Opcode, Syndrome};
use crate::keys::User;
use crate::layout::{Fields, field, ifc};
use crate::packet::{Address, Answer, Body, Request};
use crate::port::Port;
use crate::receives::Receive;
use crate::refusal::{Refusal, Result, Status};

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Reset = 0,
    Initialised = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    Error = 6,
}

/// When a queue pair next has something to do. The earlier is the lesser.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    Now,
    At(u64),
    /// Not before a doorbell, a command or a packet.
    Idle,
}

pub enum Stage {
    /// The next slice is to go out, but not before this time.
    Due(u64),
    /// The slice with this serial number is on its way.
    Sent(u64),
    Answered(Answer),
}

/// The send request that is being worked on.
pub struct Sending {
    pub header: Header,
    pub work: Work,
    pub stage: Stage,
    pub stall: Stall,
    /// The bytes that have been answered for.
    pub done: u32,
    /// How often the slice was dropped, and how often it found no receive.
    pub drops: u32,
    pub deferrals: u32,
}

/// The peer's request that is being worked on.
pub struct Serving {
    pub peer: Address,
    pub request: Request,
    pub stall: Stall,
}

pub struct QueuePair {
    pub number: u32,
    pub queues: WorkQueues,
    pub(super) context: Vec<u8>,
    pub(super) service: Service,
    pub(super) state: State,
    pub(super) sending: Option<Sending>,
    pub(super) serving: Option<Serving>,
    /// The receive that the peer's message is filling.
    pub(super) receive: Option<Receive>,
    /// Whether the driver knows that this pair will take no more from its shared queue.
    pub(super) has_left_shared_queue: bool,
}

impl QueuePair {
    pub fn new(context: &[u8], queues: WorkQueues) -> Result<Self> {
        let service = match context.word(field!(qpc.st)) {
            ifc::MLX5_QPC_ST_RC => Service::Connection,
            ifc::MLX5_QPC_ST_UD | ifc::MLX5_QPC_ST_QP0 | ifc::MLX5_QPC_ST_QP1 => Service::Datagrams,
            ifc::MLX5_QPC_ST_REG_UMR => Service::KeyChanges,
            _ => {
                return Err(Refusal(
                    Status::BadParameter,
                    "the model lacks this transport",
                ));
            }
        };
        Ok(Self {
            number: 0,
            queues,
            context: context.into(),
            service,
            state: State::Reset,
            sending: None,
            serving: None,
            receive: None,
            has_left_shared_queue: false,
        })
    }

    /// Its context as a query shows it.
    pub fn describe(&self) -> Vec<u8> {
        let mut context = self.context.clone();
        context.put(field!(qpc.state), self.state as u8);
        context
    }

    pub fn domain(&self) -> u32 {
        self.context.word(field!(qpc.pd))
    }

    /// Those of its sends and of its receives.
    pub fn completion_queues(&self) -> [u32; 2] {
        [field!(qpc.cqn_snd), field!(qpc.cqn_rcv)].map(|queue| self.context.word(queue))
    }

    pub(super) fn user(&self) -> User {
        User {
            queue_pair: self.number,
            domain: self.domain(),
        }
    }

    pub(super) fn peer(&self) -> Address {
        Address {
            lid: self.context.word(field!(qpc.primary_address_path.rlid)) as u16,
            queue_pair: self.context.word(field!(qpc.remote_qpn)),
        }
    }

    pub(super) fn listens_for(&self, service: Service) -> bool {
        self.service == service && matches!(self.state, State::ReadyToReceive | State::ReadyToSend)
    }

    /// Makes sure that `self.receive` holds one, if any is posted.
    pub(super) fn claim_receive(&mut self, resources: &mut Resources) -> bool {
        if self.receive.is_none() {
            self.receive = match self.queues.receives {
                Receives::Shared(number) => resources
                    .shared_queues
                    .get_mut(number)
                    .ok()
                    .and_then(|queue| queue.take()),
                _ => self.queues.take_receive(self.domain()),
            };
        }
        self.receive.is_some()
    }

    fn signed(&self, completion: Completion, index: u16) -> Completion {
        completion
            .with(
                completions::USER_INDEX,
                self.context.word(field!(qpc.user_index)),
            )
            .with(completions::QUEUE_PAIR, self.number)
            .with(completions::REQUEST_INDEX, index)
    }

    pub(super) fn complete_send(
        &self,
        header: Header,
        completion: Completion,
        resources: &mut Resources,
    ) {
        let completion = completion.with(completions::SEND_OPCODE, header.opcode);
        resources.complete(
            self.completion_queues()[0],
            self.signed(completion, header.index),
        );
    }

    /// Completes the receive that was claimed.
    pub(super) fn complete_receive(&mut self, completion: Completion, resources: &mut Resources) {
        if let Some(receive) = self.receive.take() {
            resources.complete(
                self.completion_queues()[1],
                self.signed(completion, receive.index),
            );
        }
    }

    pub(super) fn fail_receive(&mut self, syndrome: Syndrome, resources: &mut Resources) {
        self.state = State::Error;
        self.complete_receive(
            Completion::failure(Opcode::ReceiveFailed, syndrome),
            resources,
        );
    }

    /// Answers the request that is being served, if any.
    pub(super) fn answer(&mut self, answer: Answer, port: &mut Port) {
        if let Some(Serving { peer, request, .. }) = self.serving.take() {
            port.send(self.number, peer, Body::Answer(request.serial, answer));
        }
    }
}
