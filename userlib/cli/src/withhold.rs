// SPDX-License-Identifier: MIT OR Apache-2.0

//! `revoke --device` and `admit`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use peermem::{Bytes, Control, Info, PciAddress, Reason, State};
use serde_json::json;

use crate::output::Format;
use crate::{list, system};

pub fn revoke(device: PciAddress, format: Format) -> Result<()> {
    let control = Control::open()?;
    let of_device = || -> Result<BTreeMap<u64, Info>> {
        let all = control.regions()?.into_iter();
        let found = all.filter(|info| info.bar.is_some_and(|bar| bar.device == device));
        Ok(found.map(|info| (info.id, info)).collect())
    };
    let before = of_device()?;
    control.revoke_device(device)?;
    // A holder can make a range just before the call, or let go of one just after it.
    let mut ended = before.clone();
    ended.extend(of_device()?);
    ended.retain(|id, now| match before.get(id) {
        Some(then) => then.state == State::Live,
        None => now.reason == Reason::DeviceWithheld,
    });
    for gone in ended.values_mut().filter(|info| info.state == State::Live) {
        (gone.state, gone.reason) = (State::Revoked, Reason::DeviceWithheld);
    }
    let report = json!({
        "device": device.to_string(),
        "revoked": ended.values().map(list::region_json).collect::<Vec<_>>(),
    });
    format.print(&report, || {
        let lines = ended.values().map(|info| {
            let (label, creator) = (list::label(info), list::process(&info.creator));
            format!(
                "revoked {label}: {} of {}, made by {creator}",
                Bytes(info.length),
                info.source
            )
        });
        let last = format!("{device} is withheld until `peermem admit {device}`");
        lines.chain([last]).collect()
    })
}

pub fn admit(device: PciAddress, format: Format) -> Result<()> {
    let was_withheld = Control::open()?.admit_device(device)?;
    ensure!(
        was_withheld || device.sysfs().exists(),
        "there is no device {device}; `peermem devices` lists them"
    );
    let report = json!({ "device": device.to_string(), "was_withheld": was_withheld });
    format.print(&report, || {
        vec![match was_withheld {
            true => format!("admitted {device}"),
            false => format!("{device} was not withheld"),
        }]
    })
}

/// The present devices that are withheld. An older module, still loaded after an upgrade, cannot say.
pub fn withheld(control: Option<&Control>) -> Result<BTreeSet<PciAddress>> {
    let devices = system::memory_bars()?
        .into_iter()
        .map(|(bar, _)| bar.device);
    let is_withheld = |&device: &PciAddress| {
        control.is_some_and(|control| control.is_withheld(device).unwrap_or(false))
    };
    Ok(devices.filter(is_withheld).collect())
}
