// SPDX-License-Identifier: MIT OR Apache-2.0

//! The one place that calls the module.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

use crate::error::Failure;
use crate::{Refusal, abi, preload};

/// An ioctl argument.
///
/// # Safety
///
/// It is the struct of each of its commands.
pub unsafe trait Argument {
    /// The commands that take this struct.
    const COMMANDS: &[u32];
    /// Its first field.
    fn header(&mut self) -> &mut abi::peermem_header;
}

/// An argument in which the module returns a new descriptor.
///
/// # Safety
///
/// The first of its commands returns one in `out_fd`.
pub unsafe trait Opens: Argument {
    /// The descriptor, after a success.
    fn out_fd(&self) -> i32;
}

macro_rules! arguments {
    ($($type:ident: $($command:ident),+ $(=> $fd:ident)?;)*) => {$(
        // SAFETY: The table pairs each struct with its commands, as the header does.
        unsafe impl Argument for abi::$type {
            const COMMANDS: &[u32] = &[$(abi::$command),+];
            fn header(&mut self) -> &mut abi::peermem_header {
                &mut self.header
            }
        }
        $(
        // SAFETY: The table names that field.
        unsafe impl Opens for abi::$type {
            fn out_fd(&self) -> i32 {
                self.$fd
            }
        })?
    )*};
}

arguments! {
    peermem_get_module: PEERMEM_GET_MODULE;
    peermem_create_bar: PEERMEM_CREATE_BAR => out_fd;
    peermem_create_physical: PEERMEM_CREATE_PHYSICAL => out_fd;
    peermem_create_ram: PEERMEM_CREATE_RAM => out_fd;
    peermem_adopt: PEERMEM_ADOPT => out_fd;
    peermem_query: PEERMEM_QUERY;
    peermem_info: PEERMEM_GET_INFO, PEERMEM_NEXT_REGION;
    peermem_event: PEERMEM_NEXT_EVENT;
    peermem_revoke: PEERMEM_REVOKE, PEERMEM_REVOKE_ID;
    peermem_device: PEERMEM_REVOKE_DEVICE, PEERMEM_ADMIT_DEVICE;
    peermem_holder: PEERMEM_NEXT_HOLDER;
    peermem_attach: PEERMEM_ATTACH;
    peermem_detach: PEERMEM_DETACH;
    peermem_open_vector: PEERMEM_OPEN_VECTOR => out_fd;
    peermem_direct_io: PEERMEM_DIRECT_IO;
    peermem_sync: PEERMEM_SYNC;
    peermem_lend: PEERMEM_LEND => out_fd;
    peermem_export: PEERMEM_EXPORT => out_fd;
    peermem_export_address: PEERMEM_EXPORT_ADDRESS => out_fd;
    peermem_publish: PEERMEM_PUBLISH;
    peermem_unpublish: PEERMEM_UNPUBLISH;
}

const REVOKING: [u32; 4] = [
    abi::PEERMEM_REVOKE,
    abi::PEERMEM_REVOKE_ID,
    abi::PEERMEM_REVOKE_DEVICE,
    abi::PEERMEM_UNPUBLISH,
];

/// A header with these flags; [`call`] fills in the size.
pub fn flags(flags: u32) -> abi::peermem_header {
    abi::peermem_header {
        flags,
        ..Default::default()
    }
}

/// Runs `command`, and allocates nothing. A failure gives the errno and the refusal.
pub fn attempt<A: Argument>(
    file: impl AsFd,
    command: u32,
    mut argument: A,
) -> Result<A, (Errno, Option<Refusal>)> {
    assert!(A::COMMANDS.contains(&command));
    argument.header().size = size_of::<A>() as u32;
    // SAFETY: `A` is the struct of `command`, and the module writes at most the size in its header.
    let status =
        unsafe { libc::ioctl(file.as_fd().as_raw_fd(), command.into(), &raw mut argument) };
    Errno::result(status).map_err(|errno| (errno, Refusal::from_header(argument.header())))?;
    if REVOKING.contains(&command) {
        preload::tell_caches();
    }
    Ok(argument)
}

/// Runs `command` and returns the argument as the module left it.
pub fn call<A: Argument>(file: impl AsFd, command: u32, argument: A) -> Result<A, Failure> {
    attempt(file, command, argument).map_err(|(errno, refusal)| match refusal {
        Some(refusal) => Failure {
            errno: errno as i32,
            ..refusal.into()
        },
        None if errno == Errno::ENOTTY => Failure::new(
            libc::ENOTTY,
            "the file is not the right kind of peermem file, or the module is too old",
        ),
        None => errno.into(),
    })
}

/// Runs the command of `A` and takes the descriptor that it made.
pub fn open<A: Opens>(file: impl AsFd, argument: A) -> Result<OwnedFd, Failure> {
    open_with_answer(file, argument).map(|(fd, _)| fd)
}

pub(crate) fn open_with_answer<A: Opens>(
    file: impl AsFd,
    argument: A,
) -> Result<(OwnedFd, A), Failure> {
    let answer = call(file, A::COMMANDS[0], argument)?;
    // SAFETY: The call succeeded, so the descriptor is new and has no other owner.
    Ok((unsafe { OwnedFd::from_raw_fd(answer.out_fd()) }, answer))
}
