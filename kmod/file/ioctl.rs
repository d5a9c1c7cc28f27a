// SPDX-License-Identifier: GPL-2.0

//! The part of every ioctl that is the same: sizes, flags, and reporting a refusal.

use super::argument::Argument;
use crate::{
    range::PAGE_SIZE,
    refusal::{self, Outcome},
    region::{Mode, Reason, RevocableMemory, Revocation},
    sys::{
        fs::file::NewFile,
        pci,
        task::{self, Capability},
    },
    uapi::{self, peermem_header as Header},
};
use kernel::{prelude::*, uaccess::UserSlice};
use zerocopy::{FromZeros, Immutable};

/// The `enum peermem_command` of an ioctl number, which encodes neither size nor direction.
pub(super) fn command_of(number: u32) -> uapi::peermem_command {
    number ^ (uapi::PEERMEM_IOCTL_TYPE << 8)
}

/// The caller's argument, and what it holds now.
pub(super) struct Reply<A> {
    pointer: UserPtr,
    size: usize,
    sent: A,
}

impl<A: Argument> Reply<A> {
    /// Writes only what is new, so that a command without results cannot fail after its effect.
    pub(super) fn send(&mut self, argument: &A) -> Result {
        if argument.as_bytes() != self.sent.as_bytes() {
            write(self.pointer, self.size, argument)?;
            self.sent = *argument;
        }
        Ok(())
    }
}

/// Runs a command whose argument is an `A`.
pub(super) fn run<A: Argument>(
    pointer: UserPtr,
    command: impl FnOnce(&mut A) -> Outcome,
) -> Result {
    run_with_file(pointer, |argument| command(argument).map(|()| None))
}

/// As [`run`]. A file that the command makes is installed last, when nothing can fail any more.
pub(super) fn run_with_file<A: Argument>(
    pointer: UserPtr,
    command: impl FnOnce(&mut A) -> Outcome<Option<NewFile>>,
) -> Result {
    run_with_reply(pointer, |argument, _| command(argument))
}

/// As [`run_with_file`], for a command that sends its results before it takes effect.
pub(super) fn run_with_reply<A: Argument>(
    pointer: UserPtr,
    command: impl FnOnce(&mut A, &mut Reply<A>) -> Outcome<Option<NewFile>>,
) -> Result {
    let size: u32 = UserSlice::new(pointer, size_of::<u32>()).reader().read()?;
    let mut header = Header::new_zeroed();
    if (size as usize) < size_of_val(&header) {
        return Err(EINVAL);
    }
    read(pointer, size as usize, &mut header)?;
    header.size = size;
    report(&mut header, Ok(()));

    let size = size as usize;
    let attempt = || -> Outcome<Option<NewFile>> {
        let mut argument: A = read_argument(pointer, &header)?;
        // Writing now finds a part that is read-only before the command has had any effect.
        write(pointer, size, &argument).map_err(|_| bad_pointer(pointer))?;
        let sent = argument;
        let mut reply = Reply {
            pointer,
            size,
            sent,
        };
        let file = command(&mut argument, &mut reply)?;
        reply.send(&argument)?;
        Ok(file)
    };
    match attempt() {
        Ok(file) => {
            file.into_iter().for_each(NewFile::install);
            Ok(())
        }
        Err(refusal) => {
            report(&mut header, Err(refusal));
            write(pointer, size, &header)?;
            Err(refusal.errno)
        }
    }
}

pub(super) fn report(header: &mut Header, outcome: Outcome) {
    (header.out_refusal, header.out_asked, header.out_limit) = match outcome {
        Ok(()) => (uapi::PEERMEM_REFUSAL_NONE, 0, 0),
        Err(refusal) => (refusal.code, refusal.asked, refusal.limit),
    };
}

fn read_argument<A: Argument>(pointer: UserPtr, header: &Header) -> Outcome<A> {
    let (given, known) = (header.size as usize, size_of::<A>());
    if given < A::OLDEST_SIZE {
        return Err(refusal::STRUCT_TOO_SHORT
            .of(header.size)
            .against(A::OLDEST_SIZE as u64));
    }
    let tail = given.saturating_sub(known);
    let bad_pointer = |_| bad_pointer(pointer);
    if u64::from(header.size) > PAGE_SIZE
        || !is_zero(pointer.wrapping_byte_add(known), tail).map_err(bad_pointer)?
    {
        return Err(refusal::STRUCT_TOO_LONG
            .of(header.size)
            .against(known as u64));
    }
    if header.flags & !A::FLAGS != 0 {
        return Err(refusal::UNKNOWN_FLAGS.of(header.flags).against(A::FLAGS));
    }
    check_reserved(header.reserved)?;

    let mut argument = A::new_zeroed();
    read(pointer, given, &mut argument).map_err(bad_pointer)?;
    // The command must see the header that was checked, not a second copy.
    header
        .write_to_prefix(argument.as_mut_bytes())
        .map_err(|_| EINVAL)?;
    Ok(argument)
}

fn is_zero(pointer: UserPtr, length: usize) -> Result<bool> {
    let mut reader = UserSlice::new(pointer, length).reader();
    while !reader.is_empty() {
        if reader.read::<u8>()? != 0 {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads as much of `value` as the `size` bytes at `pointer` hold.
pub(super) fn read<T: FromBytes + IntoBytes>(
    pointer: UserPtr,
    size: usize,
    value: &mut T,
) -> Result {
    let bytes = value
        .as_mut_bytes()
        .get_mut(..size.min(size_of::<T>()))
        .ok_or(EINVAL)?;
    UserSlice::new(pointer, size).reader().read_slice(bytes)
}

/// Writes as much of `value` as fits in the `size` bytes at `pointer`.
pub(super) fn write<T: IntoBytes + Immutable>(pointer: UserPtr, size: usize, value: &T) -> Result {
    let bytes = value
        .as_bytes()
        .get(..size.min(size_of::<T>()))
        .ok_or(EINVAL)?;
    UserSlice::new(pointer, size).writer().write_slice(bytes)
}

pub(super) fn bad_pointer(pointer: UserPtr) -> refusal::Refusal {
    refusal::BAD_POINTER.of(pointer.as_const_ptr() as u64)
}

pub(super) fn check_reserved(value: impl Into<u64>) -> Outcome {
    match value.into() {
        0 => Ok(()),
        value => Err(refusal::UNKNOWN_VALUE.of(value)),
    }
}

/// Revokes as the flags of `header` say, and notes there what a forced revocation left.
pub(super) fn revoke(revocable: &RevocableMemory, reason: Reason, header: &mut Header) -> Outcome {
    let mode = match header.flags & uapi::PEERMEM_REVOKE_FORCE {
        0 => Mode::UnlessPinned,
        _ => Mode::Force,
    };
    let left = match revocable.revoke(reason, mode)? {
        Revocation::Complete => Ok(()),
        Revocation::Pinned { dmabufs, mappings } => {
            Err(refusal::PINNED.of(dmabufs).against(mappings))
        }
    };
    report(header, left);
    Ok(())
}

pub(super) fn require_admin() -> Outcome {
    task::require(Capability::Admin)
}

/// Tells the caller the number that `file` will have.
pub(super) fn hand_out(file: NewFile, out_fd: &mut i32) -> Outcome<Option<NewFile>> {
    *out_fd = file.number();
    Ok(Some(file))
}

pub(super) fn address_of(bar: uapi::peermem_bar) -> pci::Address {
    pci::Address {
        domain: bar.domain,
        bus: bar.bus,
        device: bar.device,
        function: bar.function,
    }
}

pub(super) fn name_of(address: pci::Address, index: u8) -> uapi::peermem_bar {
    uapi::peermem_bar {
        domain: address.domain,
        bus: address.bus,
        device: address.device,
        function: address.function,
        index,
    }
}
