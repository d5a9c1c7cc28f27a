// SPDX-License-Identifier: MIT OR Apache-2.0

//! `revoke`, `remove` and `give-back`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use peermem::{Control, DeviceMode, Info, PciAddress, Revocation, State};
use serde_json::{Value, json};

use crate::apply::pending::Pending;
use crate::list;
use crate::lookup::{check_unused, find, find_all, find_either, overlapping_among};
use crate::output::Format;

pub fn revoke(name: Option<&str>, id: Option<u64>, force: bool, format: Format) -> Result<()> {
    let control = Control::open()?;
    let info = find_either(&control, name, id)?;
    let (id, others) = (info.id, list::overlapping(&control, &info)?);
    let revoke = |id| match force {
        true => control.force_revoke_id(id),
        false => control.revoke_id(id).map(|()| Revocation::Complete),
    };
    let mut outcome = revoke(id)?;
    // A recovery may be renewing a region that was revoked already.
    let alone = Pending::after_recovery();
    let renewed =
        (info.name.as_ref().filter(|_| alone.is_some())).and_then(|it| find(&control, it).ok());
    if let Some(renewed) = renewed.filter(|it| it.id != id) {
        outcome = revoke(renewed.id)?;
    }
    format.print(&report(id, name, outcome, &others), || {
        let label = name.map_or_else(|| format!("region {id}"), String::from);
        let mut lines = match what_is_left(outcome) {
            None => vec![format!("revoked {label}")],
            Some(left) => vec![format!("{label} is not revoked yet"), left],
        };
        lines.extend(others.iter().map(still_reaches));
        lines
    })
}

fn still_reaches(other: &Info) -> String {
    format!(
        "warning: {} ({}, made by {}) still reaches the same bytes; `peermem revoke --id {}` ends it",
        list::label(other),
        other.source,
        list::process(&other.creator),
        other.id
    )
}

/// Removes none if a name is unknown. Otherwise it removes all that it can, and reports those.
pub fn remove(names: &[String], force: bool, format: Format) -> Result<()> {
    let control = Control::open()?;
    let regions = control.regions()?;
    let found = find_all(&regions, names)?;
    // Only those that stay, and newer ones, can be cause for a warning. Asking about the rest would
    // cost the square of their number.
    let goes = |info: &Info| info.name.as_ref().is_some_and(|it| found.contains_key(it));
    let staying = regions
        .iter()
        .filter(|it| list::may_overlap(it) && !goes(it));
    let mut staying: BTreeSet<_> = staying.map(|it| it.id).collect();
    let newer = regions.last().map_or(0, |last| last.id) + 1;
    let mut failures = Vec::new();
    for (&name, info) in &found {
        let skip_to = |id| (staying.range(id + 1..).next()).map_or(newer.max(id + 1), |it| *it);
        let mut others = overlapping_among(&control, info, skip_to)?;
        // Those that go next are no cause for a warning.
        others.retain(|it| {
            it.name
                .as_ref()
                .is_none_or(|it| it < name || !found.contains_key(it))
        });
        let outcome = if force {
            control.force_unpublish(name)
        } else {
            control.unpublish(name).map(|()| Revocation::Complete)
        };
        match outcome {
            Ok(outcome) => format.print(&report(info.id, Some(name), outcome, &others), || {
                let warnings = others.iter().map(still_reaches);
                describe_removal(name, info, outcome)
                    .into_iter()
                    .chain(warnings)
                    .collect()
            })?,
            Err(error) => {
                staying.insert(info.id);
                failures.push(error.to_string());
            }
        }
    }
    if let Some(mut pending) = Pending::after_recovery() {
        pending.names.retain(|name| !found.contains_key(name));
        pending.save()?;
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

fn describe_removal(name: &str, info: &Info, outcome: Revocation) -> Vec<String> {
    let mut lines = match what_is_left(outcome) {
        None => vec![format!("removed {name}")],
        Some(left) => vec![
            format!(
                "removed the name {name}, but region {} is not revoked yet",
                info.id
            ),
            left,
        ],
    };
    let device = info
        .bar
        .map(|bar| bar.device)
        .filter(|_| info.device_mode == DeviceMode::Owned);
    let idle = device.filter(|&device| device.driver().as_deref() == Some("peermem"));
    lines.extend(idle.map(|device| {
        format!("peermem still has the device; `peermem give-back {device}` returns it")
    }));
    lines
}

fn report(id: u64, name: Option<&str>, outcome: Revocation, overlapping: &[Info]) -> Value {
    let (state, pinned, mappings) = match outcome {
        Revocation::Complete => (State::Revoked, 0, 0),
        Revocation::Pinned { dmabufs, mappings } => (State::Revoking, dmabufs, mappings),
    };
    json!({
        "id": id,
        "name": name,
        "state": state.name(),
        "pinned": pinned,
        "pinned_mappings": mappings,
        "note": what_is_left(outcome),
        "overlapping": overlapping.iter().map(list::region_json).collect::<Vec<_>>(),
    })
}

fn what_is_left(outcome: Revocation) -> Option<String> {
    let Revocation::Pinned { dmabufs, mappings } = outcome else {
        return None;
    };
    let through = match dmabufs {
        0 => format!("attachments that no IOMMU can end, or direct I/O (in all: {mappings})"),
        _ => format!("pinned dma-bufs (open: {dmabufs}, mapped by devices: {mappings})"),
    };
    Some(format!(
        "devices can still reach the memory through {through}; all other access has stopped. To \
         complete the revocation and free the memory, {}",
        list::RELEASE_PINNED
    ))
}

pub fn give_back(device: PciAddress, format: Format) -> Result<()> {
    // A device that has another driver keeps it, and without the module there are no regions.
    if peermem::is_loaded() && device.driver().is_none_or(|driver| driver == "peermem") {
        check_unused(&Control::open()?, device, "give back")?;
    }
    peermem::give_back(device)?;
    let driver = device.driver();
    format.print(
        &json!({ "device": device.to_string(), "driver": driver }),
        || {
            vec![format!(
                "{device} now has {}",
                driver.as_ref().map_or("no driver", String::as_str)
            )]
        },
    )
}
