// SPDX-License-Identifier: MIT OR Apache-2.0

//! How much CMA is free, by the kernel's own account.

use super::{PAGE, pci, read_text, write_text};
use anyhow::{Context, Result};
use peermem_harness::{Means, device, has};
use std::fs;
use std::path::Path;

const AREAS: &str = "/sys/kernel/mm/cma";
const TRACER: &str = "/sys/kernel/tracing/instances/cma";
const FREE_AT_FIRST: &str = "/run/cma-free-at-first";

/// The bytes of CMA that nobody has allocated. `CmaFree` in /proc/meminfo will not do: it also
/// falls when the kernel lends the area to movable pages.
pub fn free_cma() -> Result<u64> {
    if !has(Means::Cma) {
        return Ok(0);
    }
    if !Path::new(AREAS).exists() {
        return free_by_tracing();
    }
    let mut pages = 0;
    for area in fs::read_dir(AREAS)? {
        pages += read_text(area?.path().join("available_pages"))?.parse::<u64>()?;
    }
    Ok(pages * PAGE as u64)
}

/// The bytes of `CmaFree`, which is what a refusal reports.
pub fn unoccupied_cma() -> Result<u64> {
    refresh_counters()?;
    meminfo("CmaFree:")
}

/// The bytes on the line of /proc/meminfo that starts with `name`.
pub fn meminfo(name: &str) -> Result<u64> {
    let table = read_text("/proc/meminfo")?;
    let figure = table.lines().find_map(|line| line.strip_prefix(name));
    let figure = figure.context("no such line")?.trim_end_matches("kB");
    Ok(figure.trim().parse::<u64>()? << 10)
}

/// Adds in what each CPU has counted for itself, which the kernel's totals leave out for a while.
pub fn refresh_counters() -> Result<()> {
    write_text("/proc/sys/vm/stat_refresh", "1")
}

/// Without `CONFIG_CMA_SYSFS`, histograms of the allocator's events keep the count. The first call
/// comes right after the boot, when nothing is lent yet.
fn free_by_tracing() -> Result<u64> {
    if !Path::new(TRACER).exists() {
        // The SMMU's driver takes a table from CMA for good when it first sees a device of a bus.
        for &device in device::ALL.iter().filter(|device| device.bus != "pcie.0") {
            pci::set_up_dma(device)?;
        }
        fs::create_dir(TRACER)?;
        for (event, filter) in [
            ("cma_alloc_finish", " if errorno == 0"),
            ("cma_release", ""),
        ] {
            let trigger = format!("{TRACER}/events/cma/{event}/trigger");
            write_text(trigger, &format!("hist:keys=count{filter}"))?;
        }
        write_text(FREE_AT_FIRST, &unoccupied_cma()?.to_string())?;
    }
    let at_first = read_text(FREE_AT_FIRST)?.parse::<u64>()?;
    Ok(at_first + bytes_of("cma_release")? - bytes_of("cma_alloc_finish")?)
}

/// Adds up a histogram, whose rows read `{ count: PAGES } hitcount: TIMES`.
fn bytes_of(event: &str) -> Result<u64> {
    let table = read_text(format!("{TRACER}/events/cma/{event}/hist"))?;
    let numbers = |row: &str| -> u64 {
        let words = row.split_whitespace();
        words.filter_map(|word| word.parse::<u64>().ok()).product()
    };
    let rows = table.lines().filter(|line| line.starts_with('{'));
    Ok(rows.map(numbers).sum::<u64>() * PAGE as u64)
}
