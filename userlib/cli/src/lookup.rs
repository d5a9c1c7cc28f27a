// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finding regions by name, by id and by device.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use peermem::{Cause, Control, Hold, Info, PciAddress, Refusal, State};

use crate::list;

pub fn find(control: &Control, name: &str) -> Result<Info> {
    list::named(&control.regions()?, name)
        .cloned()
        .with_context(|| unknown(name))
}

/// As [`find`] for each name, from one listing.
pub fn find_all<'a>(control: &Control, names: &'a [String]) -> Result<BTreeMap<&'a String, Info>> {
    let regions = control.regions()?;
    // If a renewal during the listing shows a name twice, the first counts.
    let named = regions.iter().rev();
    let named: HashMap<_, _> = named
        .filter_map(|info| Some((info.name.as_ref()?, info)))
        .collect();
    let find = |name: &'a String| {
        let info = *named.get(name).with_context(|| unknown(name))?;
        Ok((name, info.clone()))
    };
    names.iter().map(find).collect()
}

fn unknown(name: &str) -> String {
    format!("{name:?}: {}", Refusal::new(Cause::NotFound, 0, 0))
}

/// A published region, or any other by its id.
pub fn find_either(control: &Control, name: Option<&str>, id: Option<u64>) -> Result<Info> {
    if let Some(name) = name {
        return find(control, name);
    }
    let id = id.context("name a region")?;
    let next = control.next_region(id.saturating_sub(1))?;
    let missing = Refusal::new(Cause::NotFound, id, 0);
    next.filter(|info| info.id == id)
        .with_context(|| missing.to_string())
}

/// The ways in which `card` is listed among the holders of a region.
pub fn holds(control: &Control, info: &Info, card: PciAddress) -> Result<Vec<Hold>> {
    let mut holders = control.holders(info.id)?;
    holders.retain(|it| it.device == Some(card.to_string()));
    Ok(holders.into_iter().map(|it| it.hold).collect())
}

/// The labels of the regions that `card` is attached to.
pub fn regions_of(control: &Control, card: PciAddress) -> Result<Vec<String>> {
    let mut labels = Vec::new();
    for info in control.regions()?.iter().filter(|info| info.cards > 0) {
        if holds(control, info, card)?.contains(&Hold::Card) {
            labels.push(list::label(info));
        }
    }
    Ok(labels)
}

/// Changing a device's driver revokes its regions and stops its DMA, which should never come as a side effect.
pub fn check_unused(control: &Control, device: PciAddress, verb: &str) -> Result<()> {
    let in_use = |info: &&Info| {
        info.state == State::Live && info.bar.is_some_and(|bar| bar.device == device)
    };
    let holders: Vec<_> = control
        .regions()?
        .iter()
        .filter(in_use)
        .map(list::label)
        .collect();
    ensure!(
        holders.is_empty(),
        "cannot {verb} {device}: that would revoke {}; revoke or remove those first",
        holders.join(", ")
    );
    let attached = regions_of(control, device)?;
    ensure!(
        attached.is_empty(),
        "cannot {verb} {device}: it is attached to {}; stop it and run `peermem detach` first",
        attached.join(", ")
    );
    Ok(())
}
