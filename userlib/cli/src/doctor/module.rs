// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module, who holds it, and what it has refused.

use std::collections::VecDeque;

use anyhow::Result;
use peermem::{Control, Features, Log, What};

use super::finding::Finding;
use crate::{list, system, watch};

const REFUSALS_SHOWN: usize = 5;
const HOLDERS_SHOWN: usize = 10;

pub fn state(opened: &peermem::Result<Control>) -> Result<Vec<Finding>> {
    let control = match opened {
        Ok(control) => control,
        Err(error) if peermem::is_loaded() => {
            let advice = "published regions work without it; run this as root to see the rest";
            return Ok(vec![Finding::warning("module", error.to_string(), advice)]);
        }
        Err(_) => return Ok(vec![not_loaded()]),
    };
    let module = control.module()?;
    let switch = |feature| {
        if module.features.contains(feature) {
            "on"
        } else {
            "off"
        }
    };
    let (bars, ram) = (switch(Features::ADOPT_BARS), switch(Features::ADOPT_RAM));
    let (p2p, rereg) = (switch(Features::TRUST_P2P), switch(Features::TRUST_REREG));
    let iommu = switch(Features::IOMMU_REVOKE);
    let mut findings = vec![
        Finding::ok(
            "module",
            format!(
                "loaded, with adopt_bars {bars}, adopt_ram {ram}, iommu_revoke {iommu}, trust_p2p {p2p} and trust_rereg {rereg}"
            ),
        ),
        Finding::ok("module", list::counters(&module)),
    ];
    let regions = control.regions()?;
    if !regions.is_empty() {
        let holder = |info| format!("{} of {}", list::label(info), list::process(&info.creator));
        let holders: Vec<_> = regions.iter().take(HOLDERS_SHOWN).map(holder).collect();
        let more = if regions.len() > HOLDERS_SHOWN {
            " and more"
        } else {
            ""
        };
        let summary = format!("held by {}{more}", holders.join(", "));
        findings.push(
            Finding::ok("module", summary)
                .advise("to unload it, remove or close what `peermem list` shows"),
        );
    }
    let pending = regions.iter().filter_map(list::still_reachable);
    findings
        .extend(pending.map(|summary| Finding::warning("revoke", summary, list::RELEASE_PINNED)));
    Ok(findings)
}

fn not_loaded() -> Finding {
    let mismatch = |record: String| {
        let (_, symbol) = record.split_once(";peermem: disagrees about version of symbol ")?;
        Some(symbol.to_owned())
    };
    let Some(symbol) = system::kernel_log().filter_map(mismatch).last() else {
        let advice = "run `modprobe peermem`; if that fails, see `dkms status` and `dmesg`, \
                      or run this again as root";
        return Finding::problem("module", "peermem is not loaded", advice);
    };
    let provider = if symbol.contains("peer_memory") {
        "peer-memory core (OFED or the patched ib_core)"
    } else {
        "kernel"
    };
    Finding::problem(
        "module",
        format!(
            "peermem is not loaded; the kernel's log says that it was built for another \
             {provider}, with another version of {symbol}"
        ),
        "rebuild peermem with `peermem-prepare-kernel`, or with `make` if you built it from \
         source, and then run `modprobe peermem`",
    )
}

/// Why the module has no peer route, or would have none.
pub fn peer_route_obstacle(control: Option<&Control>) -> Option<String> {
    let has_route = control
        .and_then(|control| control.module().ok())
        .map(|module| module.features.contains(Features::PEER_ROUTE));
    if has_route == Some(true) {
        return None;
    }
    let symbols = system::read("/proc/kallsyms").unwrap_or_default();
    if !symbols.contains(" ib_register_peer_memory_client") {
        let remedy = peermem::peer_route_remedy();
        Some(format!(
            "this kernel's RDMA core has no peer-memory ABI; {remedy}"
        ))
    } else {
        let remedy = "run `rmmod peermem`, then `modprobe peermem`";
        has_route.map(|_| format!("peermem was loaded before the RDMA core; {remedy}"))
    }
}

pub fn refusals(control: &Control) -> Result<Vec<Finding>> {
    let end = control.module()?.total_refusals;
    let (mut latest, mut after) = (VecDeque::new(), 0);
    while let Some(event) = control
        .next_event(Log::Refusals, after)?
        .filter(|event| event.sequence <= end)
    {
        after = event.sequence;
        if latest.len() == REFUSALS_SHOWN {
            latest.pop_front();
        }
        latest.push_back(event);
    }
    if latest.is_empty() {
        return Ok(vec![Finding::ok(
            "refusal",
            "no refused registration is on record",
        )]);
    }
    let finding = |event: &peermem::Event| {
        let remedy = match event.what {
            What::Refused(refusal) => refusal.remedy(),
            _ => None,
        };
        Finding::warning(
            "refusal",
            watch::describe(event),
            remedy.unwrap_or("check the range that the program registers"),
        )
    };
    Ok(latest.iter().map(finding).collect())
}
