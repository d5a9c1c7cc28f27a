// SPDX-License-Identifier: MIT OR Apache-2.0

//! What to advise where the RDMA core has no peer-memory ABI.

use std::fs;

/// The newest series of Linux that any release of OFED supports.
const NEWEST_SERIES: (u32, u32) = (7, 0);

/// How a machine with the running kernel can get the peer route, if its RDMA core has no
/// peer-memory ABI. It names OFED only for a kernel that OFED may support.
pub fn peer_route_remedy() -> String {
    remedy(&fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default())
}

fn remedy(release: &str) -> String {
    let mut numbers = release
        .split(|c: char| !c.is_ascii_digit())
        .map(str::parse::<u32>);
    let (newest_major, newest_minor) = NEWEST_SERIES;
    let hardware = match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) > NEWEST_SERIES => format!(
            "OFED has the ABI but supports no Linux above {newest_major}.{newest_minor}, \
             so on {major}.{minor} a hardware NIC needs the dma-buf route"
        ),
        _ => "install OFED if NVIDIA offers it for this distribution and kernel".into(),
    };
    format!("{hardware}; for soft-RoCE, install the patched ib_core and rdma_rxe")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ofed_is_advised_only_where_one_can_exist() {
        for release in [
            "5.14.0-570.el9.x86_64",
            "6.12.48+deb13-amd64",
            "7.0.0-14-generic",
        ] {
            assert!(remedy(release).contains("install OFED"), "{release}");
        }
        for release in ["7.1-rc1", "7.3.8+deb13-amd64\n", "10.0.1"] {
            let remedy = remedy(release);
            assert!(
                !remedy.contains("install OFED") && remedy.contains("dma-buf"),
                "{remedy}"
            );
        }
    }
}
