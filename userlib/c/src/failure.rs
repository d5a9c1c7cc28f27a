// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each thread's latest failure.

use std::cell::RefCell;
use std::ffi::{CString, c_int};

use nix::errno::Errno;

pub(crate) struct Failure(Box<Details>);

pub(crate) struct Details {
    errno: c_int,
    pub text: CString,
    pub source: Option<peermem::Error>,
}

thread_local! {
    static LATEST: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

impl Failure {
    pub fn new(errno: c_int, text: impl Into<Vec<u8>>) -> Self {
        Self(Box::new(Details {
            errno,
            text: CString::new(text).unwrap_or_default(),
            source: None,
        }))
    }

    /// Makes this the thread's latest failure, and sets `errno`.
    #[cold]
    pub fn report(self) {
        let errno = self.0.errno;
        // The variable is gone in a thread's last destructors; then only `errno` is left.
        let _ = LATEST.try_with(|latest| latest.replace(Some(self)));
        Errno::set_raw(errno);
    }
}

impl From<peermem::Error> for Failure {
    fn from(error: peermem::Error) -> Self {
        let mut failure = Self::new(error.errno(), error.to_string());
        failure.0.source = Some(error);
        failure
    }
}

pub(crate) fn latest<T>(read: impl FnOnce(&Details) -> Option<T>) -> Option<T> {
    LATEST
        .try_with(|latest| read(&latest.borrow().as_ref()?.0))
        .ok()?
}
