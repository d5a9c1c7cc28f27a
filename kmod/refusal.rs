// SPDX-License-Identifier: GPL-2.0

//! Errors that name their cause. The header says what each cause and its two numbers mean.

use crate::uapi;
use kernel::{
    alloc::AllocError,
    prelude::*, //
};

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    pub(crate) errno: Error,
    pub(crate) code: uapi::peermem_refusal,
    pub(crate) asked: u64,
    pub(crate) limit: u64,
}

impl Refusal {
    const fn new(code: uapi::peermem_refusal, errno: Error) -> Self {
        Self {
            errno,
            code,
            asked: 0,
            limit: 0,
        }
    }

    pub(crate) fn of(self, asked: impl Into<u64>) -> Self {
        Self {
            asked: asked.into(),
            ..self
        }
    }

    pub(crate) fn against(self, limit: impl Into<u64>) -> Self {
        Self {
            limit: limit.into(),
            ..self
        }
    }

    /// Stands in for `error`, unless that is about the caller rather than the memory.
    pub(crate) fn unless_transient(self, error: Error) -> Self {
        if [ENOMEM, EINTR, ERESTARTNOINTR].contains(&error) {
            error.into()
        } else {
            self
        }
    }
}

impl From<Error> for Refusal {
    fn from(errno: Error) -> Self {
        Self::new(uapi::PEERMEM_REFUSAL_NONE, errno)
    }
}

/// For callers that have no room for a cause.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.errno
    }
}

impl From<AllocError> for Refusal {
    fn from(_: AllocError) -> Self {
        ENOMEM.into()
    }
}

/// Defines a constant for each cause. Kbuild takes their names and errnos from the header.
macro_rules! causes {
    ($($name:ident = $code:ident, $errno:ident;)*) => {
        $(pub(crate) const $name: Refusal = Refusal::new(uapi::$code, $errno);)*
    };
}

include!(concat!(env!("PEERMEM_GENERATED"), "/refusals_generated.rs"));
