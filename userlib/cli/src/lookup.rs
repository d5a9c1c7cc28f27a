// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finding regions by name, by id and by device.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use nix::libc::ENOENT;
use peermem::{Cause, Control, Hold, Info, PciAddress, Refusal, State, sys};

use crate::list;

pub fn find(control: &Control, name: &str) -> Result<Info> {
    list::named(&control.regions()?, name)
        .cloned()
        .with_context(|| unknown(name))
}

/// As [`find`] for each name, in one listing.
pub fn find_all<'a>(
    regions: &'a [Info],
    names: &'a [String],
) -> Result<BTreeMap<&'a String, &'a Info>> {
    // If a renewal during the listing shows a name twice, the first counts.
    let named = regions.iter().rev();
    let named: HashMap<_, _> = named
        .filter_map(|info| Some((info.name.as_ref()?, info)))
        .collect();
    let find = |name: &'a String| {
        let info = *named.get(name).with_context(|| unknown(name))?;
        Ok((name, info))
    };
    names.iter().map(find).collect()
}

/// As [`list::overlapping`], but after each id the search goes on at the higher one that `skip_to` gives.
pub fn overlapping_among(
    control: &Control,
    info: &Info,
    skip_to: impl Fn(u64) -> u64,
) -> Result<Vec<Info>> {
    let mut found: Vec<Info> = Vec::new();
    while list::may_overlap(info) {
        let question = sys::peermem_info {
            after_id: skip_to(found.last().map_or(0, |last| last.id)) - 1,
            overlapping_id: info.id,
            ..Default::default()
        };
        let command = sys::PEERMEM_NEXT_REGION;
        match sys::call(control, command, question, "list the regions") {
            Err(error) if error.errno() == ENOENT => break,
            answer => found.push(answer?.into()),
        }
    }
    Ok(found)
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
