// SPDX-License-Identifier: MIT OR Apache-2.0

//! `apply --recover`: what may be mended with nobody looking on.

use anyhow::{Result, ensure};
use peermem::{Control, Hold, Info, TakenDevice};

use super::pending::Pending;
use crate::publish::{self, Node};
use crate::spec::Spec;
use crate::{lookup, system};

const BY_HAND: &str = "`systemctl reload-or-restart peermem-regions`";

/// Whether an administrator has removed or revoked the region, or has detached its card.
pub fn was_ended_by_hand(
    control: &Control,
    spec: &Spec,
    node: Node,
    info: Option<&Info>,
) -> Result<bool> {
    let Some(info) = info else { return Ok(true) };
    let is_lost = |card| lookup::holds(control, info, card).map(|it| it.contains(&Hold::LostCard));
    Ok(match (node, spec.card) {
        (Node::Kept, Some(card)) => !is_lost(card)?,
        _ => info.revoke_requested,
    })
}

/// A driver that gets its device back starts another recovery. So the device stays taken whatever
/// becomes of the region, and a recovery does not repeat a take that has failed.
pub fn take_for_good(control: &Control, spec: &Spec, pending: &mut Pending) -> Result<()> {
    let Some(device) = publish::device_to_take(spec)? else {
        return Ok(());
    };
    ensure!(
        !pending.names.contains(&device.to_string()),
        "{device} could not be taken before; {BY_HAND} tries again"
    );
    publish::check_takable(control, spec, device)?;
    publish::block_signals()?;
    let taken = TakenDevice::take(device).map(TakenDevice::keep);
    if taken.is_err() && device.driver().is_some() {
        pending.names.insert(device.to_string());
        pending.save()?;
    }
    Ok(taken?)
}

pub fn check_is_safe(control: &Control, spec: &Spec, info: Option<&Info>) -> Result<()> {
    if let Some(device) = publish::device_to_take(spec)? {
        let chosen = system::read(device.sysfs().join("driver_override")).unwrap_or_default();
        ensure!(
            ["", "(null)", "peermem"].contains(&chosen.trim()),
            "{device} has been set aside for {}; {BY_HAND} takes it back",
            chosen.trim()
        );
    }
    let Some((card, info)) = spec.card.zip(info).filter(|it| it.0.sysfs().exists()) else {
        return Ok(());
    };
    let holds = lookup::holds(control, info, card)?;
    ensure!(
        holds.contains(&Hold::Card) || holds.contains(&Hold::LostCard),
        "{card} was detached from it; {BY_HAND} attaches it again"
    );
    // A card that loses its driver loses its addresses, and peermem resets it when it next takes it. One
    // that cannot be reset would go on with them as soon as it is attached.
    let has_addresses = holds.contains(&Hold::Card) || holds.contains(&Hold::HeldBack);
    let is_ours = spec.take_device && spec.is_ram() || card.driver().as_deref() == Some("peermem");
    ensure!(
        has_addresses || !is_ours || card.sysfs().join("reset").exists(),
        "{card} cannot be reset, and may still be aimed at its old addresses; stop it, and run {BY_HAND}"
    );
    Ok(())
}
