// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module, who holds it, and what it has refused.

use std::collections::VecDeque;

use anyhow::Result;
use nix::libc::EACCES;
use peermem::{Control, Features, Info, Log, Reason, Restricted, State, What};

use super::finding::{Finding, abridge};
use super::loading;
use crate::apply::pending;
use crate::{attach, list, watch};

const REFUSALS_SHOWN: usize = 5;

pub fn state(opened: &peermem::Result<Control>, regions: &[Info]) -> Result<Vec<Finding>> {
    let control = match opened {
        Ok(control) => control,
        Err(error) if peermem::is_loaded() => {
            let advice = match error.errno() {
                EACCES => "published regions work without it; run this as root to see the rest",
                _ => "published regions work without it; run this on the host to see the rest",
            };
            return Ok(vec![Finding::warning("module", error.to_string(), advice)]);
        }
        Err(_) => return Ok(vec![loading::not_loaded()]),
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
    if !regions.is_empty() {
        let holder = |info| format!("{} of {}", list::label(info), list::process(&info.creator));
        let summary = format!("held by {}", abridge(regions.iter().map(holder)));
        findings.push(
            Finding::ok("module", summary)
                .advise("to unload it, remove or close what `peermem list` shows"),
        );
    }
    Ok(findings)
}

/// Warns of a region whose revocation has not ended, or whose node outlives it.
pub fn revocation(info: &Info) -> Option<Finding> {
    if let Some(summary) = list::still_reachable(info) {
        return Some(Finding::warning("revoke", summary, list::RELEASE_PINNED));
    }
    let name = info
        .name
        .as_ref()
        .filter(|_| info.state == State::Revoked)?;
    let summary = format!(
        "{name} is still published, but was revoked because {}",
        info.reason.describe()
    );
    let first = match (info.reason, info.bar) {
        (Reason::DeviceWithheld, Some(bar)) => format!("after `peermem admit {}`, ", bar.device),
        (_, Some(bar)) if !bar.device.sysfs().exists() => format!("when {} is back, ", bar.device),
        _ => String::new(),
    };
    let advice = format!(
        "{first}`peermem renew {name}` puts a fresh region behind its node; \
         `peermem remove {name}` takes the node away"
    );
    Some(Finding::warning("revoke", summary, advice))
}

pub fn never_made(regions: &[Info]) -> Option<Finding> {
    let mut names = pending::names();
    for name in regions.iter().filter_map(|info| info.name.as_ref()) {
        names.remove(name);
    }
    (!names.is_empty()).then(|| {
        Finding::warning(
            "revoke",
            format!("the region file still lacks {}", abridge(names.into_iter())),
            "`peermem apply --keep-going` tries again, and tells why",
        )
    })
}

pub fn lost_cards(info: &Info) -> Option<Finding> {
    (info.lost_cards > 0 && info.state == State::Live).then(|| {
        let (label, id) = (list::label(info), info.id);
        Finding::warning(
            "card",
            format!("{label} has lost a card, so its bytes may be stale"),
            format!("`peermem show --id {id}` names the card; attach it again, or detach it"),
        )
    })
}

pub fn restrictions(it: &Restricted) -> impl Iterator<Item = Finding> + use<> {
    let device = it.device;
    let withheld = it.is_withheld.then(|| {
        Finding::warning(
            "revoke",
            format!("{device} is withheld, so no NIC gets its BARs, and the module stays loaded"),
            format!("`peermem admit {device}` ends that"),
        )
    });
    let held_back = (it.held_back > 0).then(|| {
        let [summary, advice] = attach::describe_held_back(device, it.held_back);
        Finding::warning("card", summary, advice)
    });
    withheld.into_iter().chain(held_back)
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
