// SPDX-License-Identifier: MIT OR Apache-2.0

//! `list`, and how every command shows a region.

use anyhow::Result;
use peermem::{Bytes, Control, Info, Module, Process, Rights, Source, State};
use serde_json::{Value, json};

use crate::output::{Format, hex, or_dash, table};
use crate::system;

/// What completes a forced revocation.
pub const RELEASE_PINNED: &str = "end the programs that `peermem show` lists, and stop its cards and \
                                  detach them with --stopped; `peermem watch` reports when the last has let go";

pub fn run(format: Format) -> Result<()> {
    let control = Control::open()?;
    let (regions, module) = (control.regions()?, control.module()?);
    let report = json!({
        "regions": regions.iter().map(region_json).collect::<Vec<_>>(),
        "counters": counters_json(&module),
    });
    format.print(&report, || {
        let headings = [
            "ID", "NAME", "SOURCE", "SIZE", "RIGHTS", "STATE", "MRS", "DMA-BUFS", "CREATOR",
            "LOCATION",
        ];
        let mut lines = table(headings, regions.iter().map(row));
        lines.extend([String::new(), counters(&module)]);
        let pending = regions.iter().filter_map(still_reachable);
        lines.extend(pending.map(|summary| format!("{summary}; {RELEASE_PINNED}")));
        lines
    })
}

/// What keeps a region within the reach of devices, if anything does.
pub fn pinners(info: &Info) -> Option<String> {
    let kinds = [
        ("pinned dma-bufs (open", info.pinned),
        (
            "attachments that no IOMMU can end (cards",
            info.pinning_cards,
        ),
        ("direct I/O (transfers", info.transfers),
    ];
    let present = kinds.into_iter().filter(|(_, count)| *count > 0);
    let all: Vec<_> = present
        .map(|(kind, count)| format!("{kind}: {count})"))
        .collect();
    (!all.is_empty()).then(|| all.join(" and "))
}

/// Describes a region whose forced revocation waits for those.
pub fn still_reachable(info: &Info) -> Option<String> {
    let pinners = pinners(info)?;
    let label = label(info);
    (info.state == State::Revoking).then(|| {
        format!("{label} is not revoked yet: devices can still reach it through {pinners}")
    })
}

pub fn state(info: &Info) -> String {
    match info.state {
        State::Live => info.state.to_string(),
        state => format!("{state} ({})", info.reason),
    }
}

fn row(info: &Info) -> [String; 10] {
    [
        info.id.to_string(),
        or_dash(info.name.as_ref()),
        info.source.to_string(),
        Bytes(info.length).to_string(),
        access(info.rights).into(),
        state(info),
        info.mrs.to_string(),
        info.dmabufs.to_string(),
        process(&info.creator),
        location(info),
    ]
}

pub fn named<'a>(regions: &'a [Info], name: &str) -> Option<&'a Info> {
    regions
        .iter()
        .find(|info| info.name.as_deref() == Some(name))
}

/// CMA and host regions have their bytes to themselves.
pub fn may_overlap(info: &Info) -> bool {
    !matches!(info.source, Source::Cma | Source::Host)
}

/// The others that reach the same bytes.
pub fn overlapping(control: &Control, info: &Info) -> Result<Vec<Info>> {
    Ok(match may_overlap(info) {
        true => control.overlapping(info.id)?,
        false => Vec::new(),
    })
}

pub fn label(info: &Info) -> String {
    info.name
        .clone()
        .unwrap_or_else(|| format!("region {}", info.id))
}

pub fn location(info: &Info) -> String {
    match (info.bar, info.source) {
        (Some(bar), Source::Bar) => format!(
            "{bar}+{}, {}, {}",
            hex(info.start),
            info.device_mode,
            info.cache
        ),
        (Some(bar), _) => format!("{bar}, {}, mapped at {}", info.device_mode, hex(info.start)),
        (None, Source::Cma | Source::Reserved) => or_dash(info.physical.map(hex)),
        (None, Source::Host) => "-".into(),
        (None, _) => format!("mapped at {}", hex(info.start)),
    }
}

pub fn process(process: &Process) -> String {
    format!(
        "{}[{}] {}",
        process.comm,
        process.pid,
        system::user_name(process.uid)
    )
}

pub fn process_json(process: &Process) -> Value {
    json!({ "uid": process.uid, "pid": process.pid, "comm": process.comm })
}

pub fn access(rights: Rights) -> &'static str {
    if rights.contains(Rights::WRITE) {
        "rw"
    } else {
        "ro"
    }
}

pub fn rights_json(rights: Rights) -> Value {
    rights.iter_names().map(|it| it.0.to_lowercase()).collect()
}

pub fn region_json(info: &Info) -> Value {
    json!({
        "id": info.id,
        "name": info.name,
        "source": info.source.name(),
        "length": info.length,
        "start": hex(info.start),
        "physical": info.physical.map(hex),
        "device": info.bar.map(|bar| bar.device.to_string()),
        "bar": info.bar.map(|bar| bar.index),
        "device_mode": info.bar.map(|_| info.device_mode.name()),
        "cache": info.cache.name(),
        "rights": rights_json(info.rights),
        "state": info.state.name(),
        "reason": (info.state != State::Live).then(|| info.reason.name()),
        "extents": info.extents,
        "mrs": info.mrs,
        "dmabufs": info.dmabufs,
        "pinned": info.pinned,
        "cards": info.cards,
        "pinning_cards": info.pinning_cards,
        "held_back": info.held_back,
        "lost_cards": info.lost_cards,
        "transfers": info.transfers,
        "numa_node": info.numa_node,
        "will_sync": info.will_sync,
        "creator": process_json(&info.creator),
    })
}

pub fn counters(module: &Module) -> String {
    format!(
        "in use: {} of CMA, {} of host memory; since loading: {} registered, {} refused, {} revoked",
        Bytes(module.cma_bytes),
        Bytes(module.host_bytes),
        module.total_registrations,
        module.total_refusals,
        module.total_revocations
    )
}

fn counters_json(module: &Module) -> Value {
    json!({
        "regions": module.regions,
        "mrs": module.mrs,
        "dmabufs": module.dmabufs,
        "mappings": module.mappings,
        "cma_bytes": module.cma_bytes,
        "host_bytes": module.host_bytes,
        "total_registrations": module.total_registrations,
        "total_revocations": module.total_revocations,
        "total_refusals": module.total_refusals,
        "total_losses": module.total_losses,
    })
}
