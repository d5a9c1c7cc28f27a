// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `peermem devices` says of a device besides its BARs.

use super::{hide, with_own_mounts};
use crate::support::cli::{self, assert_says};
use crate::support::*;
use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use peermem::{Bar, BarRange, Control};
use peermem_harness::device::{BAR, E1000E, HOTPLUG};
use peermem_harness::{guest_test, host};
use serde_json::{Value, json};
use std::fs;

/// The first BAR that is listed for a device.
fn listed(device: &str) -> Result<Value> {
    let report = cli::json("devices")?;
    let mut bars = report["bars"].as_array().into_iter().flatten();
    let found = bars.find(|bar| bar["device"] == device);
    found.cloned().context("it is not listed")
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn gives_the_name_and_the_numa_node() -> Result<()> {
    const NAME: &str = "Intel Corporation 82574L Gigabit Network Connection";
    let card = listed(E1000E.bdf)?;
    assert_eq!(
        (&card["name"], &card["numa_node"]),
        (&json!(NAME), &Value::Null)
    );
    assert_says(cli::text("devices")?, &[NAME]);
    with_own_mounts(|| {
        // QEMU's firmware gives no device a node, and writing one to sysfs taints the kernel.
        fs::write("/tmp/node", "3\n")?;
        let attribute = BAR.sysfs().join("numa_node");
        mount(
            Some("/tmp/node"),
            &attribute,
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )?;
        hide("/usr/share/misc")?;
        let card = listed(BAR.bdf)?;
        assert_eq!(
            (&card["name"], &card["numa_node"]),
            (&Value::Null, &json!(3))
        );
        Ok(())
    })
}

/// QEMU's `igb` has SR-IOV, and borrows a slot.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn virtual_function_is_usable() -> Result<()> {
    host::unplug(HOTPLUG)?;
    let card = json!({"driver": "igb", "id": HOTPLUG.id, "bus": HOTPLUG.bus, "romfile": ""});
    host::qmp("device_add", card)?;
    let outcome = judge_a_virtual_function();
    host::unplug(HOTPLUG)?;
    host::plug(HOTPLUG)?;
    let (row, command) = outcome?;
    assert_eq!(command & 2, 0, "the bit for memory decoding is set");
    assert_eq!(
        (&row["usable"], &row["cause"]),
        (&json!(true), &Value::Null)
    );
    Ok(())
}

/// Returns its row and its command register, if the module makes a region of it.
fn judge_a_virtual_function() -> Result<(Value, u8)> {
    wait_until("the card has its BARs", || {
        Ok(HOTPLUG.sysfs().join("resource0").exists())
    })?;
    // This waits for the hotplug driver.
    pci::write(HOTPLUG, "rescan", "1")?;
    let _binding = pci::Binding::new(HOTPLUG, "pci-pf-stub")?;
    pci::write(HOTPLUG, "sriov_numvfs", "1")?;
    let judge = || {
        let directory = fs::canonicalize(HOTPLUG.sysfs().join("virtfn0"))?;
        let name = directory.file_name().context("no name")?.to_string_lossy();
        let bar = Bar::new(name.parse()?, 0);
        Control::open()?.create_bar(bar, &[BarRange::new(0, bar.size()?)], Default::default())?;
        anyhow::Ok((listed(&name)?, fs::read(directory.join("config"))?[4]))
    };
    let outcome = judge();
    pci::write(HOTPLUG, "sriov_numvfs", "0")?;
    outcome
}
