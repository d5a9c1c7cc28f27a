// SPDX-License-Identifier: GPL-2.0

//! Rings of recent revocations, losses and refusals. They stand in for the kernel log, which any user could
//! otherwise flood.

use super::status::{Name, NO_NAME};
use crate::{
    refusal::Refusal,
    sys::{
        pci,
        task::{self, Process},
    },
    uapi,
};
use kernel::{
    new_condvar, new_spinlock,
    prelude::*,
    sync::{CondVar, SpinLock},
};

const SIZE: u64 = uapi::PEERMEM_LOG_SIZE as u64;

/// The fields of `struct peermem_event`.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub(crate) time_ns: u64,
    pub(crate) cause: u32,
    pub(crate) id: u64,
    pub(crate) address: u64,
    pub(crate) length: u64,
    pub(crate) asked: u64,
    pub(crate) limit: u64,
    pub(crate) process: Process,
    pub(crate) name: Name,
    pub(crate) card: Option<pci::Address>,
    pub(crate) revoker: Option<Process>,
}

impl Event {
    pub(super) fn revocation(
        cause: uapi::peermem_reason,
        id: u64,
        length: u64,
        creator: Process,
        name: Name,
        revoker: Option<Process>,
    ) -> Self {
        Self {
            time_ns: task::real_time_ns(),
            cause,
            id,
            address: 0,
            length,
            asked: 0,
            limit: 0,
            process: creator,
            name,
            card: None,
            revoker,
        }
    }

    pub(crate) fn refusal(refusal: Refusal, id: u64, address: u64, length: u64) -> Self {
        Self {
            time_ns: task::real_time_ns(),
            cause: refusal.code,
            id,
            address,
            length,
            asked: refusal.asked,
            limit: refusal.limit,
            process: Process::current(),
            name: NO_NAME,
            card: None,
            revoker: None,
        }
    }
}

struct Ring {
    events: KVVec<Option<Event>>,
    latest: u64,
}

impl Ring {
    fn slot(&mut self, sequence: u64) -> Option<&mut Option<Event>> {
        self.events.get_mut((sequence % SIZE) as usize)
    }
}

pub(crate) struct Found {
    pub(crate) event: Event,
    pub(crate) sequence: u64,
    pub(crate) lost: u64,
}

#[pin_data]
pub(crate) struct Log {
    #[pin]
    ring: SpinLock<Ring>,
    #[pin]
    grown: CondVar,
}

impl Log {
    pub(super) fn new() -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            ring <- new_spinlock!(
                Ring {
                    events: KVVec::from_elem(None, SIZE as usize, GFP_KERNEL)?,
                    latest: 0,
                },
                "peermem log"
            ),
            grown <- new_condvar!("peermem log grown"),
        })
    }

    /// Never allocates, so an MMU notifier may call it.
    pub(crate) fn push(&self, event: Event) {
        let mut ring = self.ring.lock();
        let sequence = ring.latest.saturating_add(1);
        ring.latest = sequence;
        if let Some(slot) = ring.slot(sequence) {
            *slot = Some(event);
        }
        self.grown.notify_all();
    }

    pub(crate) fn total(&self) -> u64 {
        self.ring.lock().latest
    }

    /// The first `visible` event after number `after`.
    pub(crate) fn next(
        &self,
        mut after: u64,
        wait: bool,
        visible: impl Fn(&Event) -> bool,
    ) -> Result<Found> {
        let mut lost: u64 = 0;
        let mut ring = self.ring.lock();
        loop {
            let overwritten = ring.latest.saturating_sub(SIZE);
            lost = lost.saturating_add(overwritten.saturating_sub(after));
            after = after.max(overwritten);
            while after < ring.latest {
                after = after.saturating_add(1);
                if let Some(event) = ring.slot(after).and_then(|slot| slot.filter(&visible)) {
                    return Ok(Found {
                        event,
                        sequence: after,
                        lost,
                    });
                }
            }
            if !wait {
                return Err(ENOENT);
            }
            if self.grown.wait_interruptible_freezable(&mut ring) {
                return Err(ERESTARTSYS);
            }
        }
    }
}
