// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's uevents, as udev hears them.

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};
use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};

pub struct Uevent(BTreeMap<String, String>);

impl Uevent {
    /// It is empty if the event lacks it.
    pub fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }
}

pub struct Uevents(OwnedFd);

impl Uevents {
    pub fn listen() -> Result<Self> {
        let (kind, protocol) = (SockType::Datagram, SockProtocol::NetlinkKObjectUEvent);
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket(AddressFamily::Netlink, kind, flags, protocol)?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 1))?;
        Ok(Self(socket))
    }

    /// Those since the last call.
    pub fn take(&self) -> Result<Vec<Uevent>> {
        let (mut events, mut buffer) = (Vec::new(), [0; 4096]);
        loop {
            let length = match recv(self.0.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
                Err(Errno::EAGAIN) => return Ok(events),
                length => length?,
            };
            let text = String::from_utf8_lossy(&buffer[..length]);
            let pairs = text.split('\0').filter_map(|line| line.split_once('='));
            events.push(Uevent(pairs.map(|(a, b)| (a.into(), b.into())).collect()));
        }
    }

    /// Those of the module since the last call, each as its event, name and reason.
    pub fn take_ours(&self) -> Result<Vec<String>> {
        let words = ["PEERMEM_EVENT", "PEERMEM_NAME", "PEERMEM_REASON"];
        let ours = self
            .take()?
            .into_iter()
            .filter(|it| !it.get(words[0]).is_empty());
        Ok(ours
            .map(|it| words.map(|word| it.get(word)).join(":"))
            .collect())
    }
}
