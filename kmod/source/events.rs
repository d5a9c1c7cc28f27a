// SPDX-License-Identifier: GPL-2.0

//! The end of regions and adopted ranges when something happens to their device.

use crate::{
    refusal::{self, Outcome},
    region::{Core, Mode, Reason, Registry, State},
    sys::{dma, pci},
};

/// All are told before the first is waited for.
fn revoke_where(registry: &Registry, reason: Reason, is_meant: impl Fn(&Core) -> bool) {
    let meant = || registry.after(0).filter(|core| is_meant(core));
    meant().for_each(|core| core.refuse_new_users(reason));
    meant().for_each(|core| _ = core.revoke(reason, Mode::Force));
}

/// Revokes all that lies in a BAR of `device`, and the buffers of its driver.
pub(crate) fn revoke_device(registry: &Registry, device: &pci::Device, reason: Reason) {
    revoke_where(registry, reason, |core| {
        core.memory.devices().any(|other| other == *device)
    });
}

pub(crate) fn revoke_buffers_of(registry: &Registry, device: &dma::Device) {
    revoke_where(registry, Reason::DriverUnbound, |core| {
        core.memory.makers.contains(device)
    });
}

/// A card may lose its memory while the machine sleeps.
pub(crate) fn revoke_for_sleep(registry: &Registry) {
    revoke_where(registry, Reason::Sleep, |core| core.memory.bar().is_some());
}

/// Revokes what lies in a BAR that has moved or is off, and ends the revocations that were begun by
/// those who saw that first.
pub(crate) fn revoke_strays(registry: &Registry) {
    let in_bars = || registry.after(0).filter(|it| it.memory.bar().is_some());
    in_bars().for_each(|core| _ = core.check_usable());
    for core in in_bars() {
        if let State::Revoking(reason) = core.status().state {
            _ = core.revoke(reason, Mode::WithoutWaiting);
        }
    }
}

/// Ends all use of the memory of the function at `address`, and admits no new one. Returns whether
/// it was withheld already.
pub(crate) fn withhold(registry: &Registry, address: pci::Address) -> Outcome<bool> {
    let withheld = &registry.commons.withheld;
    if pci::Device::find(address).is_none() && !withheld.has(address) {
        return Err(refusal::NO_DEVICE);
    }
    let was_withheld = withheld.add(address)?;
    revoke_where(registry, Reason::DeviceWithheld, |core| {
        core.memory.devices().any(|it| it.address() == address)
    });
    Ok(was_withheld)
}
