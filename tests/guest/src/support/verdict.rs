// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checking what the module refused or revoked, and why.

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use peermem::{Cause, Control, Handle, Log, Reason, Refusal, State, What};
use std::os::fd::AsFd;

/// Checks the errno and the cause of a call that must fail, and returns the refusal.
#[track_caller]
pub fn refused<T>(result: peermem::Result<T>, errno: Errno, cause: Cause) -> Refusal {
    let Err(error) = result else {
        panic!("the call succeeded; expected {errno:?} for {cause:?}");
    };
    let found = (Errno::from_raw(error.errno()), error.cause());
    assert_eq!(found, (errno, Some(cause)), "{error}");
    error.refusal().expect("it has a cause")
}

#[track_caller]
pub fn assert_errno<T>(result: std::io::Result<T>, errno: Errno) {
    let found = result.err().and_then(|error| error.raw_os_error());
    assert_eq!(found.map(Errno::from_raw), Some(errno));
}

/// The newest entry in the module's log of refused registrations.
pub fn latest_refusal() -> Result<Refusal> {
    let control = Control::open()?;
    let total = control.module()?.total_refusals;
    let event = control.next_event(Log::Refusals, total.saturating_sub(1))?;
    match event.context("no refusal was logged")?.what {
        What::Refused(refusal) => Ok(refusal),
        other => bail!("the log of refusals holds {other:?}"),
    }
}

/// Checks that a revocation is over, by each of the ways in which a holder can see one.
#[track_caller]
pub fn assert_revoked(handle: &Handle, reason: Reason) -> Result<()> {
    let (status, info) = (handle.status(), handle.info()?);
    assert_eq!((status.state, status.reason), (State::Revoked, reason));
    assert_eq!((info.state, info.reason), (State::Revoked, reason));
    assert_eq!(poll_now(handle)?, PollFlags::POLLIN | PollFlags::POLLHUP);
    Ok(())
}

/// For a revocation that ends in the background.
#[track_caller]
pub fn assert_revoked_soon(handle: &Handle, reason: Reason) -> Result<()> {
    handle.wait(Some(super::PATIENCE))?;
    assert_revoked(handle, reason)
}

/// Checks that a revocation has begun, and that nothing says that it is over.
#[track_caller]
pub fn assert_revoking(handle: &Handle, reason: Reason) -> Result<()> {
    let (status, info) = (handle.status(), handle.info()?);
    assert_eq!((status.state, status.reason), (State::Revoking, reason));
    assert_eq!((info.state, info.reason), (State::Revoking, reason));
    assert_eq!(poll_now(handle)?, PollFlags::empty());
    Ok(())
}

#[track_caller]
pub fn assert_live(handle: &Handle) -> Result<()> {
    assert_eq!(
        (handle.status().state, handle.info()?.state),
        (State::Live, State::Live)
    );
    assert_eq!(poll_now(handle)?, PollFlags::empty());
    Ok(())
}

fn poll_now(handle: &Handle) -> Result<PollFlags> {
    let mut entries = [PollFd::new(handle.as_fd(), PollFlags::POLLIN)];
    poll(&mut entries, PollTimeout::ZERO)?;
    entries[0].revents().context("poll set unknown flags")
}
