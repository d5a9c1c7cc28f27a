// SPDX-License-Identifier: MIT OR Apache-2.0

//! What can go wrong.

use crate::Status;
use std::{ffi::c_int, io, time::Duration};

/// The result of a verb.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a verb failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// libibverbs refused a call.
    #[error("{verb} failed: {cause}")]
    Call {
        /// The function's name.
        verb: &'static str,
        /// Its errno.
        cause: io::Error,
    },
    /// The machine has no RDMA device.
    #[error("there is no RDMA device")]
    NoDevices,
    /// No RDMA device has this name.
    #[error("there is no RDMA device named {0:?}")]
    NoSuchDevice(String),
    /// No port of this device has a link.
    #[error("no port of {0} is active")]
    NoActivePort(String),
    /// The port that was asked for has no link.
    #[error("port {1} of {0} is not active")]
    PortDown(String, u8),
    /// A RoCE port has no address.
    #[error("port {1} of {0} has no GID; give its network interface an IP address")]
    NoGid(String, u8),
    /// A work request completed with an error.
    #[error("the work request failed: {0}")]
    Failed(Status),
    /// Nothing completed in time.
    #[error("no completion arrived within {0:?}")]
    TimedOut(Duration),
    /// The text is not what `Display` writes for this kind of address.
    #[error("{text:?} is not {expected}")]
    Malformed {
        /// The text.
        text: String,
        /// What it should have been.
        expected: &'static str,
    },
}

impl Error {
    /// The errno, if libibverbs refused a call.
    pub fn errno(&self) -> Option<i32> {
        match self {
            Self::Call { cause, .. } => cause.raw_os_error(),
            _ => None,
        }
    }

    /// The completion status, if a work request failed.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Failed(status) => Some(*status),
            _ => None,
        }
    }

    /// The failure of a verb that has just set errno.
    pub(crate) fn last(verb: &'static str) -> Self {
        let cause = io::Error::last_os_error();
        Self::Call { verb, cause }
    }
}

/// Judges a verb that returns zero, an errno, or a negative number with errno set.
pub(crate) fn check(verb: &'static str, code: c_int) -> Result<()> {
    match code {
        0 => Ok(()),
        ..0 => Err(Error::last(verb)),
        errno => {
            let cause = io::Error::from_raw_os_error(errno);
            Err(Error::Call { verb, cause })
        }
    }
}
