// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names for memory and queue pairs. Those that a peer needs travel as one word of text.

use crate::{Error, Result};
use std::{fmt, net::Ipv6Addr, str::FromStr};

/// Bytes of a memory region on this side of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local {
    /// The first byte.
    pub address: u64,
    /// How many.
    pub length: u32,
    /// The region's lkey.
    pub key: u32,
}

/// A place in a memory region or window on the other side of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The first byte.
    pub address: u64,
    /// The rkey.
    pub key: u32,
}

impl Remote {
    /// The place `offset` bytes further on.
    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        let address = self.address.wrapping_add(offset as u64);
        Self { address, ..self }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.address, self.key)
    }
}

impl FromStr for Remote {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, "a remote address", |[address, key]| {
            Some(Self {
                address: address.parse().ok()?,
                key: key.parse().ok()?,
            })
        })
    }
}

/// What a peer needs to connect to a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub(crate) gid: Ipv6Addr,
    pub(crate) lid: u16,
    pub(crate) queue_pair: u32,
    pub(crate) mtu: rdma_sys::ibv_mtu::Type,
    /// The READs and atomics that it can serve at once.
    pub(crate) reads: u8,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},", self.gid, self.lid, self.queue_pair)?;
        write!(f, "{},{}", self.mtu, self.reads)
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, "an endpoint", |[gid, lid, queue_pair, mtu, reads]| {
            Some(Self {
                gid: gid.parse().ok()?,
                lid: lid.parse().ok()?,
                queue_pair: queue_pair.parse().ok()?,
                mtu: mtu.parse().ok()?,
                reads: reads.parse().ok()?,
            })
        })
    }
}

fn parse<T, const N: usize>(
    text: &str,
    expected: &'static str,
    build: impl FnOnce([&str; N]) -> Option<T>,
) -> Result<T> {
    let fields: Vec<_> = text.split(',').collect();
    let value = fields.try_into().ok().and_then(build);
    value.ok_or_else(|| Error::Malformed {
        text: text.to_owned(),
        expected,
    })
}

#[cfg(test)]
mod tests {
    use super::{Endpoint, Remote};

    #[test]
    fn addresses_survive_as_text() {
        let endpoint = "::ffff:10.0.0.1,7,16777215,3,16";
        assert_eq!(endpoint.parse::<Endpoint>().unwrap().to_string(), endpoint);
        let remote = "18446744073709551615,4294967295";
        assert_eq!(remote.parse::<Remote>().unwrap().to_string(), remote);
    }

    #[test]
    fn malformed_text_is_quoted() {
        for text in ["", "1", "1,2,3", "1,-2", "1,4294967296"] {
            let message = text.parse::<Remote>().unwrap_err().to_string();
            assert_eq!(message, format!("{text:?} is not a remote address"));
        }
    }
}
