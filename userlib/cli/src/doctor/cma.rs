// SPDX-License-Identifier: MIT OR Apache-2.0

//! The CMA areas, which of them a region can come from, and who holds their memory.

use std::cmp::Reverse;
use std::path::Path;

use peermem::{Bytes, Info, Lacks, Module, Source, State};

use super::finding::{Finding, abridge};
use crate::{list, system};

const MIB: u64 = 1 << 20;
const TOPIC: &str = "cma";
const BOOT_WITH_CMA: &str = "boot with cma=SIZE, or use --host instead of --cma";

/// How a region gets memory from an area.
#[derive(PartialEq)]
enum Reach {
    Default,
    Node(u32),
    Named,
    /// It belongs to hugetlb, the crash kernel or the like.
    Never,
}

struct Area {
    name: String,
    reach: Reach,
    /// In bytes. Older kernels tell neither this nor the next.
    size: Option<u64>,
    /// Unlike `CmaFree`, this includes what the kernel has borrowed and would move out of the way.
    free: Option<u64>,
}

impl Area {
    fn read(sysfs: &Path, name: String) -> Self {
        let pool = sysfs.join("firmware/devicetree/base/reserved-memory");
        let pool = pool.join(&name);
        let node = name.strip_prefix("numa").and_then(|node| node.parse().ok());
        let reach = match node {
            _ if name == "reserved" || pool.join("linux,cma-default").exists() => Reach::Default,
            _ if pool.exists() => Reach::Named,
            Some(node) => Reach::Node(node),
            None => Reach::Never,
        };
        let bytes = |file| {
            let pages = system::read(sysfs.join(format!("kernel/mm/cma/{name}/{file}")))?;
            pages.parse::<u64>().ok()?.checked_mul(system::page_size())
        };
        Self {
            size: bytes("total_pages"),
            free: bytes("available_pages"),
            name,
            reach,
        }
    }

    fn taken(&self) -> Option<u64> {
        self.size?.checked_sub(self.free?)
    }

    fn finding(&self) -> Finding {
        let name = &self.name;
        let amount = match (self.size.map(Bytes), self.free.map(roughly)) {
            (Some(size), Some(free)) => format!(" ({free} of {size} is free)"),
            (Some(size), None) => format!(" ({size})"),
            (None, _) => String::new(),
        };
        let usage = match self.reach {
            Reach::Default => "serves a plain --cma".into(),
            Reach::Node(node) => format!("serves --cma with --numa-node {node}"),
            Reach::Named => format!("serves --cma with --cma-area {name}"),
            Reach::Never => "is not one that peermem uses".into(),
        };
        Finding::ok(TOPIC, format!("the area {name}{amount} {usage}"))
    }
}

pub fn findings(sysfs: &Path, module: Option<&Module>, regions: &[Info]) -> Vec<Finding> {
    // The module may be out of reach, so the kernel is asked too.
    let unbuilt = module.is_some_and(|module| module.lacks.contains(Lacks::CMA))
        || system::kernel_has("CONFIG_DMA_CMA") == Some(false);
    let Some(total) = meminfo("CmaTotal:").filter(|_| !unbuilt) else {
        return vec![Finding::warning(
            TOPIC,
            "the kernel was built without CONFIG_DMA_CMA, so it has no CMA area however it is booted",
            "use --host instead of --cma, or run a kernel that has that option",
        )];
    };
    if total == 0 {
        let summary = "the kernel has no CMA area";
        return vec![Finding::warning(TOPIC, summary, BOOT_WITH_CMA)];
    }
    let names = system::entries(sysfs.join("kernel/mm/cma")).into_iter();
    let areas: Vec<_> = names.map(|name| Area::read(sysfs, name)).collect();
    let mut findings: Vec<_> = areas.iter().map(Area::finding).collect();
    if areas.iter().all(|area| area.size.is_none()) {
        let summary = format!(
            "at least {} of {} is free in all areas together, whether peermem uses them or not",
            roughly(meminfo("CmaFree:").unwrap_or(0)),
            Bytes(total)
        );
        findings.push(Finding::ok(TOPIC, summary));
    }
    if !areas.is_empty() && areas.iter().all(|area| area.reach != Reach::Default) {
        let summary = "there is no default area, which a plain --cma needs";
        findings.push(Finding::warning(TOPIC, summary, BOOT_WITH_CMA));
    }
    findings.extend(module.and_then(|module| holders(&areas, module, regions)));
    findings
}

/// An exact figure would be printed in KiB.
fn roughly(bytes: u64) -> Bytes {
    Bytes(if bytes < MIB {
        bytes
    } else {
        bytes / MIB * MIB
    })
}

fn meminfo(field: &str) -> Option<u64> {
    let meminfo = system::read("/proc/meminfo")?;
    let (_, rest) = meminfo.split_once(field)?;
    Some(rest.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// The largest holders come first.
fn holders(areas: &[Area], module: &Module, regions: &[Info]) -> Option<Finding> {
    let holds = |info: &&Info| info.source == Source::Cma && info.state != State::Revoked;
    let share = |info: &Info| {
        let holder = format!("{} of {}", list::label(info), list::process(&info.creator));
        (info.length, holder)
    };
    let mut shares: Vec<_> = regions.iter().filter(holds).map(share).collect();
    let listed: u64 = shares.iter().map(|share| share.0).sum();
    let ours = module.cma_bytes.max(listed);
    let usable = areas.iter().filter(|area| area.reach != Reach::Never);
    let taken: u64 = usable.filter_map(Area::taken).sum();
    shares.extend([
        (ours - listed, "regions of other users".into()),
        (taken.saturating_sub(ours), "other drivers".into()),
    ]);
    shares.retain(|share| share.0 > 0);
    shares.sort_by_key(|share| Reverse(share.0));
    let describe = |(bytes, holder): &(u64, String)| format!("{holder} ({})", Bytes(*bytes));
    let shares = abridge(shares.iter().map(describe));
    (!shares.is_empty()).then(|| Finding::ok(TOPIC, format!("held by {shares}")))
}
