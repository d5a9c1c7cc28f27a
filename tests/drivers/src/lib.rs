// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ioctls of other drivers, for the tests and the benchmark.

pub mod dmabuf;
pub mod edu;
pub mod unruly_core;
pub mod vfio;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::{self, Ioctl};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

/// The flags of a new dma-buf.
const OPEN_FLAGS: u32 = (libc::O_RDWR | libc::O_CLOEXEC) as u32;

/// Opens a file for reading and writing.
pub fn open(path: impl AsRef<Path>) -> Result<File> {
    let path = path.as_ref();
    let file = File::options().read(true).write(true).open(path);
    file.with_context(|| format!("opening {}", path.display()))
}

/// # Safety
///
/// `command` takes `argument`.
unsafe fn call<T>(file: impl AsFd, command: Ioctl, argument: *const T) -> Result<i32> {
    // SAFETY: By the caller's promise.
    let result = unsafe { libc::ioctl(file.as_fd().as_raw_fd(), command, argument) };
    Errno::result(result).with_context(|| format!("ioctl {command:#x}"))
}

/// # Safety
///
/// `command` takes `argument`, and returns a new descriptor.
unsafe fn call_for_fd<T>(file: impl AsFd, command: Ioctl, argument: *const T) -> Result<OwnedFd> {
    // SAFETY: By the caller's promise.
    unsafe { Ok(OwnedFd::from_raw_fd(call(file, command, argument)?)) }
}
