// SPDX-License-Identifier: MIT OR Apache-2.0

//! The library's one error type.

use std::{fmt, io};

use nix::errno::Errno;

use crate::{Cause, Refusal, Route};

/// The result of any call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. It prints as one sentence with the cause, the numbers and the remedy.
pub struct Error(Box<Details>);

struct Details {
    operation: String,
    failure: Failure,
    route_errnos: Vec<(Route, i32)>,
}

impl Error {
    /// The errno. For a refusal it is that of the cause, whatever libibverbs reported.
    pub fn errno(&self) -> i32 {
        self.0.failure.errno
    }

    /// The refusal, if the failure has a code.
    pub fn refusal(&self) -> Option<Refusal> {
        self.0.failure.refusal
    }

    /// The cause of the refusal.
    pub fn cause(&self) -> Option<Cause> {
        self.refusal().map(|refusal| refusal.cause)
    }

    /// What `route` itself failed with, if a registration tried it.
    pub fn route_errno(&self, route: Route) -> Option<i32> {
        let tried = self.0.route_errnos.iter().find(|tried| tried.0 == route);
        tried.map(|tried| tried.1)
    }

    #[doc(hidden)]
    pub fn with_route_errnos(mut self, errnos: Vec<(Route, i32)>) -> Self {
        self.0.route_errnos = errnos;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}: {}", self.0.operation, self.0.failure.text)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", Errno::from_raw(self.errno()))
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(Self::from_raw_os_error(error.errno()).kind(), error)
    }
}

/// What went wrong, before it is known in which operation.
#[derive(Clone)]
pub struct Failure {
    /// As [`Error::errno`].
    pub errno: i32,
    /// As [`Error::refusal`].
    pub refusal: Option<Refusal>,
    /// The cause and the remedy.
    pub text: String,
}

impl Failure {
    /// A failure that has no code.
    pub fn new(errno: i32, text: impl Into<String>) -> Self {
        Self {
            errno,
            refusal: None,
            text: text.into(),
        }
    }

    /// A failure that the module would report in the same way.
    pub fn refused(cause: Cause, asked: u64, limit: u64) -> Self {
        Refusal::new(cause, asked, limit).into()
    }

    /// Completes "cannot ...".
    pub fn during(self, operation: impl Into<String>) -> Error {
        Error(Box::new(Details {
            operation: operation.into(),
            failure: self,
            route_errnos: Vec::new(),
        }))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self {
            errno: refusal.cause.errno(),
            refusal: Some(refusal),
            text: refusal.to_string(),
        }
    }
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::new(errno as i32, format!("{} ({errno:?})", errno.desc()))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(errno) => Errno::from_raw(errno).into(),
            None => Self::new(libc::EIO, error.to_string()),
        }
    }
}

/// Names the operation that failed, at no cost to one that did not.
pub trait During<T> {
    /// Completes "cannot ...".
    fn during<S: Into<String>>(self, operation: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<Failure>> During<T> for Result<T, E> {
    fn during<S: Into<String>>(self, operation: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|error| error.into().during(operation()))
    }
}
