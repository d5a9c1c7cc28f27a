// SPDX-License-Identifier: GPL-2.0

//! Whether a NIC's requests can reach another device's BAR.

use crate::{
    refusal::{self, Outcome},
    sys::{compat, dma, params, pci},
    uapi,
};

/// Not every host bridge passes requests from one device to another, and one that does not drops
/// them silently. So a path through it needs someone to vouch for it: the kernel, which has a list,
/// or the administrator.
pub(super) fn check(provider: &pci::Device, nic: &dma::Device) -> Outcome {
    let (reachable, lacking) = if compat::HAS_P2P_CHECK {
        (provider.is_reachable_from(nic), 0)
    } else {
        let nic = pci::Device::nearest(nic);
        let direct = nic.is_some_and(|nic| stays_below_a_bridge(provider, &nic));
        (direct, uapi::PEERMEM_LACKS_P2P_CHECK)
    };
    if !reachable && !params::trust_p2p() {
        return Err(refusal::TOPOLOGY.of(lacking));
    }
    Ok(())
}

/// Whether the two share a bridge, and nothing on the way there sends requests further up.
fn stays_below_a_bridge(one: &pci::Device, other: &pci::Device) -> bool {
    let is_shared = |device: &pci::Device| other.and_bridges().any(|above| above == *device);
    let Some(common) = one.and_bridges().find(is_shared) else {
        return false;
    };
    let is_direct = |end: &pci::Device| {
        let mut below = end.and_bridges().take_while(|device| *device != common);
        !below.any(|device| device.redirects_peer_requests())
    };
    !common.redirects_peer_requests() && is_direct(one) && is_direct(other)
}
