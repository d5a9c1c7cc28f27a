// SPDX-License-Identifier: GPL-2.0

//! The calling task: who it is, what it may do, and how it waits.

use super::shim;
use crate::refusal::{self, Outcome};
use kernel::{
    bindings,
    prelude::*,
    sync::{CondVar, SpinLock, SpinLockGuard},
    task::Kuid,
};

#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum Capability {
    RawIo = bindings::CAP_SYS_RAWIO,
    Admin = bindings::CAP_SYS_ADMIN,
}

pub(crate) fn require(capability: Capability) -> Outcome {
    // SAFETY: The number is a valid capability.
    let has_it = unsafe { bindings::capable(capability as c_int) };
    has_it
        .then_some(())
        .ok_or(refusal::NO_CAPABILITY.of(capability as u32))
}

/// Whether to show the caller more. Unlike [`require`], a "no" is not audited.
pub(crate) fn is_admin() -> bool {
    // SAFETY: The number is a valid capability.
    unsafe { shim::shim_capable_noaudit(Capability::Admin as c_int) }
}

pub(crate) fn pci_locked_down() -> bool {
    // SAFETY: No requirements.
    unsafe { shim::shim_pci_locked_down() }
}

/// A user, as the initial namespace numbers it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct User(pub(super) u32);

impl User {
    pub(crate) fn current() -> Self {
        Self(Kuid::current_euid().into_raw().val)
    }

    pub(crate) fn from_caller(uid: u32) -> Option<Self> {
        // SAFETY: No requirements.
        let kuid = unsafe { shim::shim_make_kuid(uid) };
        (kuid != u32::MAX).then_some(Self(kuid))
    }

    pub(crate) fn for_caller(self) -> u32 {
        Kuid::from_raw(bindings::kuid_t { val: self.0 }).into_uid_in_current_ns()
    }
}

/// A group, as the initial namespace numbers it.
#[derive(Clone, Copy)]
pub(crate) struct Group(pub(super) u32);

impl Group {
    pub(crate) fn from_caller(gid: u32) -> Option<Self> {
        // SAFETY: No requirements.
        let kgid = unsafe { shim::shim_make_kgid(gid) };
        (kgid != u32::MAX).then_some(Self(kgid))
    }
}

/// A note of who did something; it holds no reference.
#[derive(Clone, Copy)]
pub(crate) struct Process {
    pub(crate) user: User,
    pub(crate) comm: [u8; 16],
    pid: i32,
}

impl Process {
    pub(crate) fn current() -> Self {
        let mut comm = [0; 16];
        // SAFETY: `comm` has room for `TASK_COMM_LEN` bytes.
        unsafe { shim::shim_current_comm(comm.as_mut_ptr()) };
        Self {
            user: User::current(),
            comm,
            pid: current!().tgid(),
        }
    }

    /// Zero in another PID namespace, where the number would name someone else.
    pub(crate) fn pid_for_caller(&self) -> i32 {
        // SAFETY: No requirements.
        if unsafe { shim::shim_in_initial_pid_ns() } {
            self.pid
        } else {
            0
        }
    }
}

/// Tells a process from every other, and from a later one with its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Identity(i32, u64);

impl Identity {
    pub(crate) fn current() -> Self {
        // SAFETY: No requirements.
        let started = unsafe { shim::shim_process_start_time() };
        Self(current!().tgid(), started)
    }
}

/// Runs `call`, which gives up if any signal is pending, with all but SIGKILL held back. A stop, the
/// freezer or io_uring can interrupt it all the same, and then the system call starts again.
pub(super) fn despite_signals<T>(call: impl Fn() -> Result<T>) -> Result<T> {
    // SAFETY: No requirements.
    let is_signalled = || unsafe { shim::shim_signal_pending() };
    match call() {
        Err(error) if error == EINTR || is_signalled() => {}
        done => return done,
    }
    // SAFETY: The mask is put back before the call returns.
    let blocked = unsafe { shim::shim_block_signals() };
    let outcome = call().map_err(|error| match error == EINTR || is_signalled() {
        true => ERESTARTNOINTR,
        false => error,
    });
    // SAFETY: As above.
    unsafe { shim::shim_restore_signals(blocked) };
    outcome
}

pub(crate) fn real_time_ns() -> u64 {
    // SAFETY: No requirements.
    unsafe { shim::shim_real_time_ns() }
}

/// Lets others run, in a long loop that must finish.
pub(crate) fn reschedule() {
    // SAFETY: No requirements beyond being allowed to sleep.
    unsafe { shim::shim_cond_resched() };
}

/// Lets others run, in a long loop that SIGKILL should end.
pub(crate) fn pause_point() -> Result {
    reschedule();
    // SAFETY: No requirements.
    if unsafe { shim::shim_fatal_signal_pending() } {
        return Err(EINTR);
    }
    Ok(())
}

/// Sleeps in a loop that SIGKILL should end.
pub(crate) fn nap(milliseconds: u32) -> Result {
    // SAFETY: No requirements beyond being allowed to sleep.
    unsafe { bindings::msleep(milliseconds) };
    pause_point()
}

/// Sleeps until `done`, and returns with the lock held.
///
/// A NIC driver that never answers must not make us free memory that it still uses, so there is no
/// timeout; the hung-task detector gives the warning.
pub(crate) fn wait_until<'a, T: Unpin>(
    lock: &'a SpinLock<T>,
    changed: &CondVar,
    done: impl Fn(&T) -> bool,
) -> SpinLockGuard<'a, T> {
    let mut guard = lock.lock();
    while !done(&guard) {
        changed.wait(&mut guard);
    }
    guard
}
