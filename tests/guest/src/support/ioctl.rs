// SPDX-License-Identifier: MIT OR Apache-2.0

//! Other drivers' ioctls, whose arguments the tests write as words.

use nix::errno::Errno;
use nix::libc::{self, Ioctl};
use std::fs::File;
use std::os::fd::AsRawFd;

/// `start` is the beginning of the command's argument, whose other words are zero.
///
/// # Safety
///
/// Each pointer in it is null, or points to as many words as the argument says.
pub unsafe fn ioctl_words(file: &File, command: Ioctl, start: &[u32]) -> nix::Result<Vec<u32>> {
    let mut words = start.to_vec();
    words.resize(((command as usize >> 16) & 0x3fff) / 4, 0);
    // SAFETY: the argument has the command's size, and the caller answers for its pointers.
    Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), command, words.as_mut_ptr()) })?;
    Ok(words)
}
