// SPDX-License-Identifier: MIT OR Apache-2.0

//! How the examples for two machines find each other. TCP carries only addresses, keys and signals.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use peermem_verbs::{Device, ProtectionDomain, QueuePair};

/// A connected queue pair, and the socket that set it up.
pub struct Link {
    pub pair: QueuePair,
    socket: BufReader<TcpStream>,
}

impl Link {
    pub fn new(socket: TcpStream, depth: u32) -> Result<Self> {
        let device = Device::open_first()?;
        let pair = QueuePair::new(
            &ProtectionDomain::new(&device)?,
            &device.port(None, None)?,
            depth,
        )?;
        let mut link = Self {
            pair,
            socket: BufReader::new(socket),
        };
        link.say(link.pair.endpoint())?;
        let peer = link.hear()?.parse()?;
        link.pair.connect(&peer)?;
        Ok(link)
    }

    pub fn say(&mut self, word: impl std::fmt::Display) -> Result<()> {
        Ok(writeln!(self.socket.get_mut(), "{word}")?)
    }

    pub fn hear(&mut self) -> Result<String> {
        Ok((&mut self.socket)
            .lines()
            .next()
            .context("the other side hung up")??)
    }
}
