// SPDX-License-Identifier: MIT OR Apache-2.0

//! The socket to another machine's card. It never blocks, so two cards cannot wait for each other.

use crate::bus;
use crate::packet::Packet;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

/// With this many bytes unsent, datagrams are dropped. Connections limit themselves.
const CONGESTED: usize = 4 << 20;

pub struct Cable {
    socket: UnixStream,
    received: Vec<u8>,
    unsent: VecDeque<u8>,
    waits_for_room: bool,
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

impl Cable {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        bus::watch_cable(true, false);
        Ok(Self {
            socket,
            received: Vec::new(),
            unsent: VecDeque::new(),
            waits_for_room: false,
        })
    }

    pub fn is_congested(&self) -> bool {
        self.unsent.len() > CONGESTED
    }

    pub fn queue(&mut self, packet: &Packet) {
        let frame = postcard::to_allocvec(packet).expect("a packet is plain data");
        self.unsent.extend((frame.len() as u32).to_le_bytes());
        self.unsent.extend(&frame);
    }

    /// Sends what the socket takes. It fails when the other machine has ended.
    pub fn flush(&mut self) -> io::Result<()> {
        let unsent = self.unsent.make_contiguous();
        if !unsent.is_empty() {
            let sent = unless_blocked(self.socket.write(unsent))?;
            self.unsent.drain(..sent.unwrap_or(0));
        }
        if self.waits_for_room == self.unsent.is_empty() {
            self.waits_for_room = !self.waits_for_room;
            bus::watch_cable(true, self.waits_for_room);
        }
        Ok(())
    }

    /// Returns the packets that have arrived whole. It fails when the other machine has ended.
    pub fn receive(&mut self) -> io::Result<Vec<Packet>> {
        if unless_blocked(self.socket.read_to_end(&mut self.received))?.is_some() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let (mut packets, mut rest) = (Vec::new(), &self.received[..]);
        while let Some((frame, after)) = (rest.split_first_chunk())
            .and_then(|(length, body)| body.split_at_checked(u32::from_le_bytes(*length) as usize))
        {
            packets.push(postcard::from_bytes(frame).map_err(io::Error::other)?);
            rest = after;
        }
        self.received.drain(..self.received.len() - rest.len());
        Ok(packets)
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        bus::watch_cable(false, false);
    }
}
