// SPDX-License-Identifier: MIT OR Apache-2.0

//! `apply` and `renew`: bringing published regions to what a description says.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail, ensure};
use peermem::{BarRange, CacheMode, Control, DeviceMode, Info, Region, Rights, Source, State};
use serde_json::json;

use crate::output::Format;
use crate::publish::{Node, bar_range, describe, publish_all};
use crate::spec::{Memory, Spec};
use crate::values::{BarPart, NumaNode, Physical};
use crate::{list, lookup};

/// Live regions that exist as described are left alone, so a file can be applied again.
pub fn apply(specs: &[Spec], replace: bool, format: Format) -> Result<()> {
    let control = Control::open()?;
    let regions = control.regions()?;
    let existing: HashMap<_, _> = regions
        .iter()
        .filter_map(|info| Some((info.name.as_ref()?, info)))
        .collect();
    let (mut wanted, mut unchanged, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
    for spec in specs {
        let name = &spec.name;
        let Some(&info) = existing.get(name) else {
            wanted.push((spec, Node::New));
            continue;
        };
        if !matches(spec, info).with_context(|| format!("region {name:?}"))? {
            ensure!(
                !replace || list::pinners(info.pinned.into(), info.pinning_cards).is_none(),
                "nothing was changed, because {name:?} is pinned and cannot be replaced; have its \
                 holders in `peermem show {name}` let go, or run `peermem remove --force {name}`"
            );
            obstacles.push(format!("{name:?} differs from the file"));
            wanted.push((spec, Node::Replaced));
        } else if info.state != State::Live {
            obstacles.push(format!(
                "{name:?} was revoked because {}",
                info.reason.describe()
            ));
            wanted.push((spec, Node::Renewed));
        } else {
            unchanged.push(info);
        }
    }
    ensure!(
        replace || obstacles.is_empty(),
        "nothing was changed; `peermem apply --replace` makes these regions anew:\n  {}",
        obstacles.join("\n  ")
    );

    let made = publish_all(&control, &wanted).context("no region was created")?;
    let done = || wanted.iter().zip(&made);
    let with = |wanted_node: Node| -> Vec<_> {
        let found = done().filter(|((_, node), _)| *node == wanted_node);
        found.map(|(_, info)| list::region_json(info)).collect()
    };
    let report = json!({
        "created": with(Node::New),
        "renewed": with(Node::Renewed),
        "replaced": with(Node::Replaced),
        "unchanged": unchanged.iter().copied().map(list::region_json).collect::<Vec<_>>(),
    });
    format.print(&report, || {
        let kept = unchanged
            .iter()
            .map(|info| format!("{} is unchanged", list::label(info)));
        let changed = done().map(|(&(spec, node), info)| describe(spec, node, info));
        kept.chain(changed).collect()
    })
}

pub fn renew(name: &str, format: Format) -> Result<()> {
    let control = Control::open()?;
    let old = lookup::find(&control, name)?;
    ensure!(
        old.state != State::Live,
        "{name:?} is live; run `peermem revoke {name}` first, which cuts off its users"
    );
    if old.source == Source::Bar && old.extents != 1 {
        bail!(
            "{name:?} has several ranges of a BAR, so only the program that made it can renew it"
        );
    }
    let spec = description(name, &old)?;
    let made = publish_all(&control, &[(&spec, Node::Renewed)])?;
    format.print(&list::region_json(&made[0]), || {
        vec![describe(&spec, Node::Renewed, &made[0])]
    })
}

/// What would make a region like the published one.
fn description(name: &str, info: &Info) -> Result<Spec> {
    let node = std::fs::metadata(peermem::node_path(name)?)?;
    let range = Some(BarRange::new(info.start, info.length));
    Ok(Spec {
        name: name.into(),
        cma: (info.source == Source::Cma).then_some(info.length),
        host: (info.source == Source::Host).then_some(info.length),
        bar: info.bar.map(|bar| BarPart { bar, range }),
        phys: (info.physical.filter(|_| info.source == Source::Reserved)).map(|address| Physical {
            address,
            length: info.length,
        }),
        read_only: !info.rights.contains(Rights::WRITE),
        cache: Some(info.cache).filter(|&cache| cache != CacheMode::WriteBack),
        will_sync: info.will_sync,
        numa_node: info.placement.numa_node.map(NumaNode::Number),
        below: info.placement.below,
        align: info.placement.align,
        cma_area: info.placement.cma_area.clone(),
        take_device: info.device_mode == DeviceMode::Owned,
        allow_pin: Region::open_read_only(name)?.rights().contains(Rights::PIN),
        owner: Some(node.uid()),
        group: Some(node.gid()),
        mode: Some(node.mode() & 0o777),
    })
}

fn matches(spec: &Spec, info: &Info) -> Result<bool> {
    let found = description(&spec.name, info)?;
    let same_memory = match spec.memory()? {
        Memory::Cma(_) | Memory::Host(_) => {
            (spec.cma, spec.host, spec.cache) == (found.cma, found.host, found.cache)
                && spec.will_sync == found.will_sync
                && spec.placement()? == info.placement
        }
        Memory::Physical(range) if found.phys.is_some() => found.phys == Some(range),
        Memory::Bar(_) | Memory::Physical(_) => {
            found.bar.is_some() && bar_range(spec)? == bar_range(&found)?
        }
    };
    Ok(same_memory
        && (spec.read_only, spec.allow_pin) == (found.read_only, found.allow_pin)
        && spec.cache.is_none_or(|cache| cache == info.cache)
        && (!spec.take_device || found.take_device)
        && spec.permissions() == found.permissions())
}
