// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sleeping until a descriptor can be read, or until the kernel tells of a change.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};

/// `None` is never.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Option<Duration>) -> Self {
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    /// Returns whether `file` became readable in time. A signal does not end the wait.
    pub(crate) fn wait_for(self, file: impl AsFd) -> nix::Result<bool> {
        loop {
            let left = (self.0).map(|end| end.saturating_duration_since(Instant::now()).into());
            let mut files = [PollFd::new(file.as_fd(), PollFlags::POLLIN)];
            match ppoll(&mut files, left, None) {
                Err(Errno::EINTR) => {}
                ready => return ready.map(|count| count > 0),
            }
        }
    }
}

/// The kernel's uevents, which any user may hear.
pub(crate) struct Uevents(OwnedFd);

impl Uevents {
    pub(crate) fn listen() -> nix::Result<Self> {
        const KERNEL_GROUP: u32 = 1;
        let socket = socket(
            AddressFamily::Netlink,
            SockType::Datagram,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            SockProtocol::NetlinkKObjectUEvent,
        )?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, KERNEL_GROUP))?;
        Ok(Self(socket))
    }

    /// Returns whether any came in time, and discards them. Lost ones count too.
    pub(crate) fn wait(&self, deadline: Deadline) -> nix::Result<bool> {
        let has_come = deadline.wait_for(&self.0)?;
        let receive = || recv(self.0.as_raw_fd(), &mut [0], MsgFlags::empty());
        while matches!(receive(), Ok(_) | Err(Errno::ENOBUFS)) {}
        Ok(has_come)
    }
}
