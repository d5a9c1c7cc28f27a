// SPDX-License-Identifier: MIT OR Apache-2.0

//! `revoke --device` and `admit`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use peermem::{Bytes, Control, Info, PciAddress, Reason, State};
use serde_json::json;

use crate::output::Format;
use crate::{list, lookup};

pub fn revoke(device: PciAddress, format: Format) -> Result<()> {
    let control = Control::open()?;
    let by_id = || -> Result<BTreeMap<u64, Info>> {
        let all = control.regions()?.into_iter();
        Ok(all.map(|info| (info.id, info)).collect())
    };
    let (before, attached) = (by_id()?, lookup::regions_of(&control, device)?);
    control.revoke_device(device)?;
    // A holder can make a range just before the call, or let go of one just after it.
    let mut ended = before.clone();
    ended.extend(by_id()?);
    ended.retain(|id, now| {
        let is_in_bar = now.bar.is_some_and(|bar| bar.device == device);
        let is_buffer = now.bar.is_none() && now.reason == Reason::DeviceWithheld;
        match before.get(id) {
            Some(then) => then.state == State::Live && (is_in_bar || is_buffer),
            None => now.reason == Reason::DeviceWithheld && (is_in_bar || is_buffer),
        }
    });
    for gone in ended.values_mut().filter(|info| info.state == State::Live) {
        (gone.state, gone.reason) = (State::Revoked, Reason::DeviceWithheld);
    }
    let report = json!({
        "device": device.to_string(),
        "revoked": ended.values().map(list::region_json).collect::<Vec<_>>(),
        "detached": attached,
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
        let detached = attached
            .iter()
            .map(|region| format!("detached it from {region}"));
        lines.chain(detached).chain([last]).collect()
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
