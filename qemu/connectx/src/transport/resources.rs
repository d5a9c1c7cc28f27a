// SPDX-License-Identifier: MIT OR Apache-2.0

//! The objects that queue pairs share.

use crate::completions::{self, Completion, CompletionQueue};
use crate::events::{self, EventQueues};
use crate::keys::{Keys, LOG_MOST_KEYS};
use crate::receives::{LOG_MOST_SHARED_QUEUES, SharedQueue};
use crate::table::Table;

/// The numbers below are those of the special keys.
const FIRST_KEY: u32 = 0x10;

pub struct Resources {
    pub events: EventQueues,
    pub completions: Table<CompletionQueue>,
    pub shared_queues: Table<SharedQueue>,
    pub keys: Keys,
    /// Whether the rig wants the driver's next change of a key to fail.
    pub refuses_key_change: bool,
    /// The token of the last page fault.
    pub(super) last_fault: u32,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            events: Table::new("an event queue", 1..1 << events::LOG_MOST_QUEUES),
            completions: Table::new("a completion queue", 1..1 << completions::LOG_MOST_QUEUES),
            shared_queues: Table::new("a shared receive queue", 1..1 << LOG_MOST_SHARED_QUEUES),
            keys: Table::new("a key", FIRST_KEY..1 << LOG_MOST_KEYS),
            refuses_key_change: false,
            last_fault: 0,
        }
    }
}

impl Resources {
    pub(super) fn complete(&mut self, queue: u32, completion: Completion) {
        if let Ok(queue) = self.completions.get_mut(queue) {
            queue.post(completion, &mut self.events);
        }
    }
}
