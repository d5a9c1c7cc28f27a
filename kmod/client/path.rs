// SPDX-License-Identifier: GPL-2.0

//! Whether and how a NIC's requests can reach another device's BAR.

use crate::{
    admit::Path,
    sys::{dma, params, pci},
};

/// Not every host bridge passes requests from one device to another, and one that does not drops
/// them silently. So a path through it needs someone to vouch for it: the kernel, which has a list,
/// or the administrator. A switch routes only bus addresses, and sends an IOMMU's up to that bridge.
pub(super) fn choose(provider: &pci::Device, nic: &dma::Device, is_translated: bool) -> Path {
    let (function, is_trusted) = (pci::Device::nearest(nic), params::trust_p2p());
    let function = function.as_deref();
    if function.is_some_and(|function| stays_below_a_bridge(provider, function)) {
        return match is_translated && (is_trusted || has_approved_host_bridge(provider)) {
            true => Path::HostBridge,
            false => Path::Switch,
        };
    }
    match is_trusted || function.is_some_and(|function| provider.is_reachable_from(function)) {
        true => Path::HostBridge,
        false => Path::Unapproved,
    }
}

/// The kernel judges only whole paths. So it is asked about one that must cross the host bridge: from
/// another function on the same root bus.
fn has_approved_host_bridge(device: &pci::Device) -> bool {
    let Some(top) = device.and_bridges().last() else {
        return false;
    };
    let bus = |device: &pci::Device| (device.address().domain, device.address().bus);
    pci::Device::all()
        .find(|other| *other != *top && bus(other) == bus(&top))
        .is_some_and(|neighbour| device.is_reachable_from(&neighbour))
}

/// Whether the two share a bridge, and nothing on the way there sends requests further up.
fn stays_below_a_bridge(one: &pci::Device, other: &pci::Device) -> bool {
    let is_shared = |device: &pci::Device| other.and_bridges().any(|above| *above == *device);
    let Some(common) = one.and_bridges().find(|device| is_shared(device)) else {
        return false;
    };
    let is_direct = |end: &pci::Device| {
        let mut below = end.and_bridges().take_while(|device| **device != *common);
        !below.any(|device| device.redirects_peer_requests())
    };
    !common.redirects_peer_requests() && is_direct(one) && is_direct(other)
}
