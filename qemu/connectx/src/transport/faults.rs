// SPDX-License-Identifier: MIT OR Apache-2.0

//! Page faults. One side of a queue pair stalls until the driver has filled the table or given up.

use super::resources::Resources;
use crate::controls::Count;
use crate::events::{Event, Kind};
use crate::layout::Field;
use crate::packet::{MTU, Place};
use crate::record;

const TOKEN_MASK: u32 = 0xff_ffff;

/// The queue whose work request names the absent page, by the number of its kind of fault.
#[derive(Clone, Copy)]
pub enum Queue {
    SharedReceive = 0,
    Gathering = 1,
    Receive = 2,
    Scattering = 3,
}

pub enum Fault {
    Local {
        queue: Queue,
        number: u32,
        index: u16,
    },
    Remote {
        at: Place,
        length: u32,
        writes: bool,
    },
}

impl Fault {
    fn event(self, token: u32) -> Event {
        const IS_REMOTE: Field = Field::bytes(3, 1);
        const KIND: Field = Field::bytes(56, 1);
        match self {
            Self::Local {
                queue,
                number,
                index,
            } => Event::about(Kind::PageFault, number)
                .with(KIND, queue as u8)
                .with(Field::bytes(38, 2), index)
                .with(Field::bytes(44, 4), token),
            Self::Remote { at, length, writes } => Event::about(Kind::PageFault, token)
                .with(IS_REMOTE, true)
                .with(KIND, 4 | (u8::from(writes) << 1))
                .with(Field::bytes(36, 4), at.key)
                .with(Field::bytes(42, 2), length.min(MTU as u32))
                .with(Field::bytes(44, 4), length)
                .with(Field::bytes(48, 8), at.address),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Stall {
    #[default]
    None,
    /// For the driver's answer to the fault with this token.
    Waiting(u32),
    /// The driver has no page to give.
    Refused,
}

impl Stall {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting(_))
    }

    /// Reports a fault, and returns whether to wait. If not, the access has failed.
    pub fn begin(&mut self, fault: Fault, resources: &mut Resources) -> bool {
        resources.last_fault = (resources.last_fault + 1) & TOKEN_MASK;
        let token = resources.last_fault;
        // Linux 6.1 may have no queue for faults. What a card does then is unknown.
        let waits = resources.events.raise(fault.event(token));
        if waits {
            record::add(Count::Faults, 1);
            *self = Self::Waiting(token);
        }
        waits
    }

    /// Takes the driver's answer, and returns whether it was meant for this stall.
    pub fn end(&mut self, token: u32, has_failed: bool) -> bool {
        let is_ours = *self == Self::Waiting(token);
        if is_ours {
            *self = if has_failed {
                Self::Refused
            } else {
                Self::None
            };
        }
        is_ours
    }
}
