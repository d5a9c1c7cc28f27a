// SPDX-License-Identifier: GPL-2.0

//! The end of regions and adopted ranges when something happens to their device.

use crate::{
    refusal::{self, Outcome},
    region::{Mode, Reason, Registry, RevocableMemory, State},
    sys::{dma, pci},
};

/// All are told before the first is waited for.
fn revoke_where(registry: &Registry, reason: Reason, is_meant: impl Fn(&RevocableMemory) -> bool) {
    let meant = || registry.after(0).filter(|revocable| is_meant(revocable));
    meant().for_each(|revocable| revocable.refuse_new_users(reason));
    meant().for_each(|revocable| _ = revocable.revoke(reason, Mode::Force));
}

/// Revokes all that lies in a BAR of `device`, and the buffers of its driver.
pub(crate) fn revoke_device(registry: &Registry, device: &pci::Device, reason: Reason) {
    revoke_where(registry, reason, |revocable| {
        revocable.memory.devices().any(|other| other == *device)
    });
}

pub(crate) fn revoke_buffers_of(registry: &Registry, device: &dma::Device) {
    revoke_where(registry, Reason::DriverUnbound, |revocable| {
        revocable.memory.makers.contains(device)
    });
}

/// A card may lose its memory while the machine sleeps.
pub(crate) fn revoke_for_sleep(registry: &Registry) {
    revoke_where(registry, Reason::Sleep, |revocable| {
        revocable.memory.bar().is_some()
    });
}

/// Revokes what lies in a BAR that has moved or is off, and ends the revocations that were begun by
/// those who saw that first.
pub(crate) fn revoke_strays(registry: &Registry) {
    let in_bars = || registry.after(0).filter(|it| it.memory.bar().is_some());
    in_bars().for_each(|revocable| _ = revocable.check_usable());
    for revocable in in_bars() {
        if let State::Revoking(reason) = revocable.status().state {
            _ = revocable.revoke(reason, Mode::WithoutWaiting);
        }
    }
}

/// Ends all use of the memory of the function at `address`, and admits no new one. Returns whether
/// it was withheld already.
pub(crate) fn withhold(registry: &Registry, address: pci::Address) -> Outcome<bool> {
    let withheld = &registry.services.withheld;
    if pci::Device::find(address).is_none() && !withheld.has(address) {
        return Err(refusal::NO_DEVICE);
    }
    let was_withheld = withheld.add(address)?;
    revoke_where(registry, Reason::DeviceWithheld, |revocable| {
        revocable.memory.devices().any(|it| it.address() == address)
    });
    Ok(was_withheld)
}
