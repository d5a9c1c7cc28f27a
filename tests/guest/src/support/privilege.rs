// SPDX-License-Identifier: MIT OR Apache-2.0

//! Running part of a test with less than root's rights.

use super::in_child;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc;
use nix::unistd::{User, initgroups, setgid, setuid};
use std::ffi::CString;

/// A user in the group `rdma`.
pub const MEMBER: &str = "member";
/// A user who is not.
pub const OUTSIDER: &str = "outsider";

pub const CAP_SYS_RAWIO: u32 = 17;
pub const CAP_SYS_ADMIN: u32 = 21;

/// Makes this process `name`'s for good.
pub fn log_in(name: &str) -> Result<()> {
    let user = User::from_name(name)?.context("no such user")?;
    initgroups(&CString::new(name)?, user.gid)?;
    setgid(user.gid)?;
    Ok(setuid(user.uid)?)
}

/// Runs `work` in a child that has logged in as `name`.
pub fn as_user(name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    in_child(|| log_in(name).and_then(|()| work()))
}

/// Runs `work` in a child that is root but for one of the first 32 capabilities.
pub fn without_capability(number: u32, work: impl FnOnce() -> Result<()>) -> Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    in_child(|| {
        let mut header = [VERSION_3, 0];
        // The effective, permitted and inheritable sets, in two halves.
        let mut sets = [[0u32; 3]; 2];
        // SAFETY: the arrays have the layout that version 3 reads and writes.
        Errno::result(unsafe { libc::syscall(libc::SYS_capget, &mut header, &mut sets) })?;
        sets[0] = sets[0].map(|set| set & !(1 << number));
        // SAFETY: as above.
        Errno::result(unsafe { libc::syscall(libc::SYS_capset, &mut header, &sets) })?;
        work()
    })
}
