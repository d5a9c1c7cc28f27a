// SPDX-License-Identifier: MIT OR Apache-2.0

//! Choosing a port, and the address to use on it.

use crate::{Device, Error, Result, error::check};
use rdma_sys::{ibv_gid_entry, ibv_port_attr, ibv_port_state::IBV_PORT_ACTIVE};
use std::{mem, net::Ipv6Addr};

// libibverbs declares the link layers in an anonymous enum, which has no bindings.
const LINK_LAYER_ETHERNET: u8 = 2;

/// An active port, with the source address that connections through it use.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Counts from 1.
    pub number: u8,
    /// The InfiniBand LID; zero on RoCE.
    pub lid: u16,
    /// The GID.
    pub gid: Ipv6Addr,
    /// Its index in the port's table.
    pub gid_index: u8,
    /// Whether packets carry GIDs: always on RoCE, and on InfiniBand if a GID was asked for.
    pub global: bool,
    pub(crate) mtu: rdma_sys::ibv_mtu::Type,
}

impl Device {
    /// Port `number`, or the first active one, with the GID at `gid_index`, or the one most
    /// likely to be routable.
    pub fn port(&self, number: Option<u8>, gid_index: Option<u32>) -> Result<Port> {
        let number = number.map_or_else(|| self.first_active_port(), Ok)?;
        let attributes = self.port_attributes(number)?;
        if attributes.state != IBV_PORT_ACTIVE {
            return Err(Error::PortDown(self.name().to_owned(), number));
        }
        let no_gid = || Error::NoGid(self.name().to_owned(), number);
        let entry = match gid_index {
            Some(index) => self.gid(number, index)?,
            // Empty slots fail with ENODATA.
            None => (0..attributes.gid_tbl_len.unsigned_abs())
                .filter_map(|index| self.gid(number, index).ok())
                .min_by_key(|entry| rank(entry.gid_type, address(entry)))
                .ok_or_else(no_gid)?,
        };
        Ok(Port {
            number,
            lid: attributes.lid,
            gid: address(&entry),
            gid_index: entry.gid_index.try_into().map_err(|_| no_gid())?,
            global: attributes.link_layer == LINK_LAYER_ETHERNET || gid_index.is_some(),
            mtu: attributes.active_mtu,
        })
    }

    fn first_active_port(&self) -> Result<u8> {
        for number in 1..=self.attributes()?.phys_port_cnt {
            if self.port_attributes(number)?.state == IBV_PORT_ACTIVE {
                return Ok(number);
            }
        }
        Err(Error::NoActivePort(self.name().to_owned()))
    }

    fn port_attributes(&self, number: u8) -> Result<ibv_port_attr> {
        // SAFETY: the struct holds only integers.
        let mut attributes = unsafe { mem::zeroed() };
        // SAFETY: the context is live and `attributes` is writable.
        let code = unsafe { rdma_sys::ibv_query_port(self.as_raw(), number, &mut attributes) };
        check("ibv_query_port", code).map(|()| attributes)
    }

    fn gid(&self, port: u8, index: u32) -> Result<ibv_gid_entry> {
        // SAFETY: the struct holds only integers.
        let mut entry = unsafe { mem::zeroed() };
        // SAFETY: the context is live and `entry` is writable.
        let code =
            unsafe { rdma_sys::ibv_query_gid_ex(self.as_raw(), port.into(), index, &mut entry, 0) };
        check("ibv_query_gid_ex", code).map(|()| entry)
    }
}

fn address(entry: &ibv_gid_entry) -> Ipv6Addr {
    // SAFETY: both views of a GID are 16 plain bytes.
    unsafe { entry.gid.raw }.into()
}

/// Lower is better: RoCE v2 before v1, then IPv4, routable IPv6 and link-local addresses.
fn rank(kind: u32, gid: Ipv6Addr) -> (bool, bool, bool) {
    (
        kind == rdma_sys::IBV_GID_TYPE_ROCE_V1,
        gid.to_ipv4_mapped().is_none(),
        gid.is_unicast_link_local(),
    )
}

#[cfg(test)]
mod tests {
    use super::rank;
    use rdma_sys::{IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2};

    #[test]
    fn routable_gids_come_first() {
        let best_first = [
            (IBV_GID_TYPE_ROCE_V2, "::ffff:10.0.0.1"),
            (IBV_GID_TYPE_ROCE_V2, "2001:db8::1"),
            (IBV_GID_TYPE_ROCE_V2, "fe80::1"),
            (IBV_GID_TYPE_ROCE_V1, "::ffff:10.0.0.1"),
        ];
        let ranks = best_first.map(|(kind, gid)| rank(kind, gid.parse().unwrap()));
        assert!(ranks.is_sorted_by(|a, b| a < b));
    }
}
