// SPDX-License-Identifier: GPL-2.0

//! The words that describe a region. Their numbers are those of the header.

use super::holders::Users;
use crate::{
    sys::{memory::numa::NumaNode, task::Process},
    uapi,
};

pub(crate) type Name = [u8; uapi::PEERMEM_NAME_SIZE as usize];
pub(crate) const NO_NAME: Name = [0; size_of::<Name>()];

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Source {
    Bar = uapi::PEERMEM_SOURCE_BAR,
    Cma = uapi::PEERMEM_SOURCE_CMA,
    Host = uapi::PEERMEM_SOURCE_HOST,
    Reserved = uapi::PEERMEM_SOURCE_RESERVED,
    AdoptedBar = uapi::PEERMEM_SOURCE_ADOPTED_BAR,
    AdoptedRam = uapi::PEERMEM_SOURCE_ADOPTED_RAM,
    AdoptedOther = uapi::PEERMEM_SOURCE_ADOPTED_OTHER,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Reason {
    /// The last holder let go, so there is nobody to tell.
    Released = uapi::PEERMEM_REASON_NONE,
    Requested = uapi::PEERMEM_REASON_REQUESTED,
    Unpublished = uapi::PEERMEM_REASON_UNPUBLISHED,
    DriverBound = uapi::PEERMEM_REASON_DRIVER_BOUND,
    DriverUnbound = uapi::PEERMEM_REASON_DRIVER_UNBOUND,
    DeviceRemoved = uapi::PEERMEM_REASON_DEVICE_REMOVED,
    DeviceReset = uapi::PEERMEM_REASON_DEVICE_RESET,
    DeviceError = uapi::PEERMEM_REASON_DEVICE_ERROR,
    Unmapped = uapi::PEERMEM_REASON_UNMAPPED,
    ProtectionChanged = uapi::PEERMEM_REASON_PROTECTION_CHANGED,
    Zapped = uapi::PEERMEM_REASON_ZAPPED,
    ProcessExited = uapi::PEERMEM_REASON_PROCESS_EXITED,
    DeviceWithheld = uapi::PEERMEM_REASON_DEVICE_WITHHELD,
    BarMoved = uapi::PEERMEM_REASON_BAR_MOVED,
    DeviceOff = uapi::PEERMEM_REASON_DEVICE_OFF,
    Sleep = uapi::PEERMEM_REASON_SLEEP,
}

impl Reason {
    /// The calling process, unless it has only noticed what someone else did.
    pub(super) fn author(self) -> Option<Process> {
        let is_own = !matches!(self, Self::Released | Self::BarMoved | Self::DeviceOff);
        is_own.then(Process::current)
    }
}

/// Where a region of RAM was to lie, and where it does.
pub(crate) struct Place {
    pub(crate) asked: uapi::peermem_placement,
    pub(crate) node: Option<NumaNode>,
}

/// It only ever moves down this list.
#[derive(Clone, Copy)]
pub(crate) enum State {
    Live,
    /// No new user is admitted, but an old one may still reach the memory.
    Revoking(Reason),
    Revoked(Reason),
}

impl State {
    pub(crate) fn number(self) -> uapi::peermem_state {
        match self {
            Self::Live => uapi::PEERMEM_STATE_LIVE,
            Self::Revoking(_) => uapi::PEERMEM_STATE_REVOKING,
            Self::Revoked(_) => uapi::PEERMEM_STATE_REVOKED,
        }
    }

    pub(crate) fn reason_number(self) -> uapi::peermem_reason {
        match self {
            Self::Live => uapi::PEERMEM_REASON_NONE,
            Self::Revoking(reason) | Self::Revoked(reason) => reason as u32,
        }
    }
}

/// What can change about a region, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) state: State,
    pub(crate) users: Users,
    pub(crate) name: Name,
    /// Whether a device that does not see the caches has had the memory. They can be stale even after
    /// it has gone.
    pub(crate) needs_sync: bool,
    pub(crate) card_losses: u32,
    pub(crate) was_requested: bool,
}
