// SPDX-License-Identifier: MIT OR Apache-2.0

//! The check that each test leaves the machine as it found it.

use super::system::PARAMETERS;
use super::{free_cma, pci, read_text, wait_until, write_text};
use anyhow::{Result, bail};
use peermem::Control;
use peermem_harness::{after_boot, after_each, device};
use std::fs;

const BASELINE: &str = "/run/peermem-baseline";

/// The CMA and host memory that regions hold.
pub fn ram_bytes() -> Result<usize> {
    let module = Control::open()?.module()?;
    Ok((module.cma_bytes + module.host_bytes) as usize)
}

/// The numbers under which this process has `path` open.
pub fn descriptors_of(path: &str) -> Result<Vec<i32>> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let found = entries.filter(|it| it.path().read_link().is_ok_and(|it| it.as_os_str() == path));
    found
        .map(|it| Ok(it.file_name().to_string_lossy().parse()?))
        .collect()
}

/// One line for each thing that the module holds.
fn holdings() -> Result<Vec<String>> {
    let module = Control::open()?.module()?;
    let users: u64 = read_text("/sys/module/peermem/refcnt")?.parse()?;
    // The preload library keeps the control device.
    let is_under_run = std::env::var("LD_PRELOAD").is_ok_and(|it| it.contains("peermem-preload"));
    let kept = is_under_run && !descriptors_of("/dev/peermem")?.is_empty();
    let counters = [
        ("regions", module.regions),
        ("MRs", module.mrs),
        ("dma-bufs", module.dmabufs),
        ("NIC mappings", module.mappings),
        ("CMA bytes", module.cma_bytes),
        ("host bytes", module.host_bytes),
        ("module references", users - u64::from(kept)),
    ];
    let held = counters.iter().filter(|(_, count)| *count != 0);
    Ok(held
        .map(|(name, count)| format!("{name}: {count}"))
        .collect())
}

/// Waits until the module holds nothing and nothing holds it. The kernel may close files late.
pub fn wait_until_idle() -> Result<()> {
    if wait_until("the module is idle", || Ok(holdings()?.is_empty())).is_err() {
        bail!("the module is not idle: {}", holdings()?.join(", "));
    }
    Ok(())
}

fn snapshot() -> Result<String> {
    let mut lines = holdings()?;
    lines.push(format!("free CMA bytes: {}", free_cma()?));
    for parameter in fs::read_dir(PARAMETERS)? {
        let path = parameter?.path();
        lines.push(format!("{}: {}", path.display(), read_text(&path)?));
    }
    for &device in device::ALL {
        let state = match pci::driver(device) {
            None if device.sysfs().exists() => "unbound".to_owned(),
            None => "missing".to_owned(),
            Some(driver) => format!("bound to {driver}"),
        };
        lines.push(format!("{}: {state}", device.id));
    }
    lines.sort();
    Ok(lines.join("\n"))
}

#[after_boot]
fn record_baseline() -> Result<()> {
    write_text(BASELINE, &snapshot()?)
}

#[after_each]
fn nothing_is_left_behind() -> Result<()> {
    let before = read_text(BASELINE)?;
    if wait_until("all is released", || Ok(snapshot()? == before)).is_ok() {
        return Ok(());
    }
    // Later tests are not to blame for this one.
    let after = snapshot()?;
    write_text(BASELINE, &after)?;
    let only_in = |one: &str, other: &str| {
        let lines = one
            .lines()
            .filter(|line| !other.lines().any(|it| it == *line));
        lines.collect::<Vec<_>>().join(", ")
    };
    bail!(
        "the test changed the machine from [{}] to [{}]",
        only_in(&before, &after),
        only_in(&after, &before)
    )
}
