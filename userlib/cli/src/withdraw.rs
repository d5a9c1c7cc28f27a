// SPDX-License-Identifier: MIT OR Apache-2.0

//! `revoke`, `remove` and `give-back`.

use anyhow::{Context, Result, ensure};
use peermem::{Cause, Control, DeviceMode, Info, PciAddress, Refusal, State};
use serde_json::json;

use crate::list;
use crate::output::Format;

fn find(control: &Control, name: &str) -> Result<Info> {
    let missing = Refusal::new(Cause::NotFound, 0, 0);
    list::named(&control.regions()?, name)
        .cloned()
        .with_context(|| format!("{name:?}: {missing}"))
}

pub fn revoke(name: Option<&str>, id: Option<u64>, format: Format) -> Result<()> {
    let control = Control::open()?;
    let id = match name {
        Some(name) => find(&control, name)?.id,
        None => id.context("name a region")?,
    };
    control.revoke_id(id)?;
    format.print(&json!({ "id": id, "name": name }), || {
        vec![format!(
            "revoked {}",
            name.map_or_else(|| format!("region {id}"), String::from)
        )]
    })
}

pub fn remove(name: &str, format: Format) -> Result<()> {
    let control = Control::open()?;
    let info = find(&control, name)?;
    control.unpublish(name)?;
    format.print(&json!({ "id": info.id, "name": name }), || {
        let device = info
            .bar
            .map(|bar| bar.device)
            .filter(|_| info.device_mode == DeviceMode::Owned);
        let idle = device.filter(|&device| device.driver().as_deref() == Some("peermem"));
        let hint = idle.map(|device| {
            format!("peermem still has the device; `peermem give-back {device}` returns it")
        });
        [format!("removed {name}")]
            .into_iter()
            .chain(hint)
            .collect()
    })
}

pub fn give_back(device: PciAddress, format: Format) -> Result<()> {
    check_unused(&Control::open()?, device, "give back")?;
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

/// Changing a device's driver revokes its regions, which should never come as a side effect.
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
    Ok(())
}
