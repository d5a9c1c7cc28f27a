// SPDX-License-Identifier: MIT OR Apache-2.0

//! `devices`. It only reads, so it neither needs the module nor disturbs a device.

use std::collections::BTreeSet;

use anyhow::Result;
use peermem::{Bar, Bytes, Cause, Control, PciAddress, Refusal, Resource};
use serde::Serialize;
use serde_json::json;

use crate::config_space::ConfigSpace;
use crate::output::{self, Format, hex, or_dash, table};
use crate::pci_names::{self, PciNames};
use crate::system;

#[derive(Serialize)]
struct Row {
    device: String,
    bar: u8,
    id: String,
    name: Option<String>,
    numa_node: Option<u32>,
    size: u64,
    prefetchable: bool,
    driver: Option<String>,
    usable: bool,
    cause: Option<&'static str>,
    note: Option<String>,
}

struct Policy {
    page: u64,
    locked_down: bool,
    refuses_claimed: bool,
    iomem: String,
    withheld: BTreeSet<PciAddress>,
}

pub fn run(format: Format) -> Result<()> {
    let policy = Policy {
        page: system::page_size(),
        locked_down: system::lockdown().is_some(),
        refuses_claimed: system::claimed_bars_are_refused(),
        iomem: system::read("/proc/iomem").unwrap_or_default(),
        withheld: withheld()?,
    };
    if !nix::unistd::geteuid().is_root() {
        output::note("peermem: only root can see drivers' claims and MSI-X pages");
    }
    let ids = pci_names::read();
    let names = PciNames::new(&ids);
    let rows: Vec<_> = system::memory_bars()?
        .into_iter()
        .map(|(bar, resource)| policy.row(bar, resource, &names))
        .collect();
    format.print(&json!({ "bars": rows }), || {
        let cells = |row: &Row| {
            [
                format!("{}:{}", row.device, row.bar),
                row.id.clone(),
                Bytes(row.size).to_string(),
                if row.prefetchable { "uc, wc" } else { "uc" }.into(),
                or_dash(row.numa_node),
                or_dash(row.driver.as_ref()),
                if row.usable { "yes" } else { "no" }.into(),
                or_dash(row.name.as_ref()),
                row.note.clone().unwrap_or_default(),
            ]
        };
        table(
            [
                "BAR", "ID", "SIZE", "CACHE", "NUMA", "DRIVER", "USABLE", "NAME", "NOTE",
            ],
            rows.iter().map(cells),
        )
    })
}

impl Policy {
    fn row(&self, bar: Bar, resource: Resource, names: &PciNames) -> Row {
        let sysfs = bar.device.sysfs();
        let config = ConfigSpace::read(&sysfs);
        let msix = config.msix_pages(bar.index, self.page);
        let driver = bar.device.driver();
        let claimed = self.refuses_claimed
            && driver.as_deref() != Some("peermem")
            && self.is_claimed(resource);
        let decodes = config.decodes_memory(sysfs.join("physfn").exists());
        let refusals = [
            (resource.start == 0, Cause::NoBar, bar.index.into(), 0),
            (
                (resource.start | resource.size) % self.page != 0,
                Cause::UnmappableBar,
                resource.size,
                self.page,
            ),
            (
                msix.first() == Some(&(0..resource.size)),
                Cause::Msix,
                0,
                resource.size,
            ),
            (
                self.withheld.contains(&bar.device),
                Cause::DeviceWithheld,
                0,
                0,
            ),
            (self.locked_down, Cause::Lockdown, 0, 0),
            (claimed, Cause::BarClaimed, bar.index.into(), 0),
            (!decodes, Cause::DeviceOff, 0, 0),
        ];
        let refusal = refusals.into_iter().find(|refusal| refusal.0);
        let refusal = refusal.map(|(_, cause, asked, limit)| Refusal::new(cause, asked, limit));
        let holes: Vec<_> = msix
            .iter()
            .map(|pages| format!("{} to {}", hex(pages.start), hex(pages.end)))
            .collect();
        let except =
            (!holes.is_empty()).then(|| format!("except MSI-X at {}", holes.join(" and ")));
        let id = |name| {
            system::read(sysfs.join(name))
                .unwrap_or_default()
                .replace("0x", "")
        };
        let (vendor, device) = (id("vendor"), id("device"));
        Row {
            device: bar.device.to_string(),
            bar: bar.index,
            id: format!("{vendor}:{device}"),
            name: names.find(&vendor, &device),
            // It is -1 where the firmware does not say.
            numa_node: system::read(sysfs.join("numa_node")).and_then(|node| node.parse().ok()),
            size: resource.size,
            prefetchable: resource.is_prefetchable,
            driver,
            usable: refusal.is_none(),
            cause: refusal.map(|refusal| refusal.cause.name()),
            note: refusal.map(|refusal| refusal.describe()).or(except),
        }
    }

    /// In `/proc/iomem` a claim is a line indented under that of the BAR.
    fn is_claimed(&self, resource: Resource) -> bool {
        let range = format!(
            "{:08x}-{:08x} : ",
            resource.start,
            resource.start + resource.size - 1
        );
        let is_bar = |line: &str| {
            line.trim_start()
                .strip_prefix(&range)
                .is_some_and(|name| name.parse::<PciAddress>().is_ok())
        };
        let indent = |line: &str| line.len() - line.trim_start().len();
        let mut lines = self.iomem.lines().skip_while(|line| !is_bar(line));
        lines
            .next()
            .zip(lines.next())
            .is_some_and(|(bar, next)| indent(next) > indent(bar))
    }
}

/// The command also works without the module.
fn withheld() -> Result<BTreeSet<PciAddress>> {
    let all = Control::open().map_or(Ok(Vec::new()), |control| control.restricted())?;
    Ok(all
        .iter()
        .filter(|it| it.is_withheld)
        .map(|it| it.device)
        .collect())
}
