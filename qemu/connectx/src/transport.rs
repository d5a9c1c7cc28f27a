// SPDX-License-Identifier: MIT OR Apache-2.0

//! Queue pairs at work: reliable connections, datagrams, and the page faults of both.

mod datagrams;
mod engine;
mod faults;
mod queue_pair;
mod requester;
mod resources;
mod responder;
mod transitions;
mod work_queues;
mod work_request;

pub use engine::{Engine, LOG_MOST_QUEUE_PAIRS};
pub use queue_pair::QueuePair;
pub use work_queues::{LARGEST_SEND_REQUEST, WorkQueues};
