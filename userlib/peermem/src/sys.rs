// SPDX-License-Identifier: MIT OR Apache-2.0

//! The raw ioctl ABI, generated from `uapi/linux/peermem.h`, which documents it.

pub use crate::abi::*;

/// Runs `command` with its struct, and returns that as the module left it. The size in the header
/// is filled in. A failure reads "cannot `operation`: ...".
///
/// # Panics
///
/// If `command` takes another struct.
pub fn call<A: crate::ioctl::Argument>(
    file: impl std::os::fd::AsFd,
    command: u32,
    argument: A,
    operation: &str,
) -> crate::Result<A> {
    crate::ioctl::call(file, command, argument).map_err(|failure| failure.during(operation))
}
