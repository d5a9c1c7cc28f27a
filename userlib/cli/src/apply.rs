// SPDX-License-Identifier: MIT OR Apache-2.0

//! `apply` and `renew`: bringing published regions to what a description says.

pub mod check;
pub mod pending;
mod recovery;

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use peermem::{
    BarRange, CacheMode, Control, DeviceMode, Hold, Info, Region, Rights, Source, State,
};
use serde_json::json;

use crate::output::Format;
use crate::publish::{Node, bar_range, describe, publish_all};
use crate::spec::{Memory, Spec};
use crate::values::{BarPart, NumaNode, Physical};
use crate::{list, lookup, region_file};
use pending::Pending;

#[derive(clap::Args)]
#[group(id = "apply")]
pub struct Options {
    /// The region file
    file: PathBuf,
    /// Only show what the file asks for, or what would be refused
    #[arg(long, conflicts_with_all = ["replace", "keep_going", "recover"])]
    check: bool,
    /// Also renew the regions that are revoked, and make anew those that differ
    #[arg(long)]
    replace: bool,
    /// Make or renew each region that can be had, and name the rest
    #[arg(long)]
    keep_going: bool,
    /// As --keep-going, but leave what an administrator has revoked, removed or detached
    #[arg(long, conflicts_with = "replace")]
    recover: bool,
}

/// One region of the file, and what it needs. `None` is nothing.
struct Step<'a> {
    spec: &'a Spec,
    old: Option<&'a Info>,
    node: Result<Option<Node>>,
}

#[derive(Default)]
struct Report<'a> {
    changed: Vec<(&'a Spec, Node, Info)>,
    unchanged: Vec<&'a Info>,
    failed: Vec<(&'a Spec, String)>,
}

/// Live regions that exist as described are left alone, so a file can be applied again.
pub fn run(options: &Options, format: Format) -> Result<()> {
    let specs = region_file::read(&options.file)?;
    if options.check {
        return check::run(&specs, format);
    }
    let control = Control::open()?;
    let keeps_going = options.keep_going || options.recover;
    let pending = keeps_going.then(Pending::lock).transpose()?;
    let regions = control.regions()?;
    let existing: HashMap<_, _> = regions
        .iter()
        .filter_map(|info| Some((info.name.as_ref()?, info)))
        .collect();
    let steps = specs.iter().map(|spec| {
        let old = existing.get(&spec.name).copied();
        let node = old.map_or(Ok(Some(Node::New)), |old| need(&control, spec, old));
        Step { spec, old, node }
    });
    let steps = steps.collect();
    let report = match pending {
        Some(pending) => each_alone(&control, steps, options, pending)?,
        None => all_or_none(&control, steps, options.replace)?,
    };
    report.print(format)
}

fn need(control: &Control, spec: &Spec, old: &Info) -> Result<Option<Node>> {
    let has = |card| {
        let holds = lookup::holds(control, old, card)?;
        anyhow::Ok(holds.contains(&Hold::Card) && !holds.contains(&Hold::LostCard))
    };
    Ok(if !matches(spec, old)? {
        Some(Node::Replaced)
    } else if old.state != State::Live {
        Some(Node::Renewed)
    } else {
        (!spec.card.map_or(Ok(true), has)?).then_some(Node::Kept)
    })
}

fn check_unpinned(name: &str, old: Option<&Info>) -> Result<()> {
    ensure!(
        old.and_then(list::pinners).is_none(),
        "{name:?} is pinned and cannot be replaced; have its holders in `peermem show {name}` let go, \
         or run `peermem remove --force {name}`"
    );
    Ok(())
}

fn all_or_none<'a>(control: &Control, steps: Vec<Step<'a>>, replace: bool) -> Result<Report<'a>> {
    let (mut report, mut wanted, mut obstacles) = (Report::default(), Vec::new(), Vec::new());
    for Step { spec, old, node } in steps {
        let name = &spec.name;
        let Some(node) = node.with_context(|| format!("region {name:?}"))? else {
            report.unchanged.extend(old);
            continue;
        };
        match (node, old) {
            (Node::Replaced, _) if replace => {
                check_unpinned(name, old).context("nothing was changed")?;
            }
            (Node::Replaced, _) => obstacles.push(format!("{name:?} differs from the file")),
            (Node::Renewed, Some(old)) if !replace => {
                let why = old.reason.describe();
                obstacles.push(format!("{name:?} was revoked because {why}"));
            }
            _ => {}
        }
        wanted.push((spec, node));
    }
    ensure!(
        obstacles.is_empty(),
        "nothing was changed; `peermem apply --replace` makes these regions anew:\n  {}",
        obstacles.join("\n  ")
    );
    let made = publish_all(control, &wanted).context("no region was created")?;
    let changed = wanted.into_iter().zip(made);
    report.changed = changed.map(|((spec, node), it)| (spec, node, it)).collect();
    Ok(report)
}

fn each_alone<'a>(
    control: &Control,
    mut steps: Vec<Step<'a>>,
    options: &Options,
    mut pending: Pending,
) -> Result<Report<'a>> {
    // A card is reset, and a device is taken, only while no region in its BARs is live.
    steps.sort_by_key(|Step { spec, .. }| (!spec.is_ram(), !spec.take_device, spec.card.is_none()));
    if !options.recover {
        pending.names.clear();
    }
    let mut report = Report::default();
    for Step { spec, old, node } in steps {
        let name = &spec.name;
        let is_pending = pending.names.contains(name);
        let attempt = |node: Option<Node>| {
            let Some(node) = node else { return Ok(None) };
            if options.recover {
                let is_owed = is_pending && node == Node::New;
                if !is_owed && recovery::was_ended_by_hand(control, spec, node, old)? {
                    return Ok(None);
                }
                recovery::check_is_safe(control, spec, old)?;
            }
            if node == Node::Replaced {
                ensure!(
                    options.replace,
                    "it differs from the file; `peermem apply --replace` makes it anew"
                );
                check_unpinned(name, old)?;
            }
            recovery::take_for_good(control, spec, &mut pending)?;
            Ok(publish_all(control, &[(spec, node)])?
                .pop()
                .map(|it| (node, it)))
        };
        let outcome = node.and_then(attempt);
        match outcome.is_err() && old.is_none() {
            true => pending.names.insert(name.clone()),
            false => pending.names.remove(name),
        };
        match outcome {
            Ok(Some((node, info))) => report.changed.push((spec, node, info)),
            Ok(None) => report.unchanged.extend(old),
            Err(error) => {
                let (label, text) = (format!("region {name:?}: "), format!("{error:#}"));
                let text = text.strip_prefix(&label).unwrap_or(&text);
                report.failed.push((spec, text.into()));
            }
        }
    }
    pending.save().map(|()| report)
}

impl Report<'_> {
    fn print(&self, format: Format) -> Result<()> {
        let with = |wanted: Node| -> Vec<_> {
            let found = self.changed.iter().filter(|it| it.1 == wanted);
            found.map(|it| list::region_json(&it.2)).collect()
        };
        let failed = self.failed.iter();
        let report = json!({
            "created": with(Node::New),
            "renewed": with(Node::Renewed),
            "replaced": with(Node::Replaced),
            "attached": with(Node::Kept),
            "unchanged": self.unchanged.iter().copied().map(list::region_json).collect::<Vec<_>>(),
            "failed": failed.clone().map(|(spec, why)| json!({ "name": spec.name, "message": why })).collect::<Vec<_>>(),
        });
        format.print(&report, || {
            let kept = self.unchanged.iter();
            let kept = kept.map(|info| format!("{} is unchanged", list::label(info)));
            let changed = self.changed.iter();
            let changed = changed.map(|(spec, node, info)| describe(spec, *node, info));
            kept.chain(changed).collect()
        })?;
        let failed: Vec<_> = failed
            .map(|(spec, why)| format!("{:?}: {why}", spec.name))
            .collect();
        ensure!(
            failed.is_empty(),
            "these regions are not as the file says:\n  {}",
            failed.join("\n  ")
        );
        Ok(())
    }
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
        card: None,
        address_bits: None,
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
        && (!spec.take_device || spec.is_ram() || found.take_device)
        && spec.permissions() == found.permissions())
}
