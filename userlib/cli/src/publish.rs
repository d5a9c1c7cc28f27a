// SPDX-License-Identifier: MIT OR Apache-2.0

//! `create`, and making published regions, all or none.

mod transaction;

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use peermem::{
    Bar, BarRange, Bytes, CacheMode, Cause, Control, Info, PciAddress, Permissions, Refusal, Region,
};

use crate::output::{self, Format};
use crate::spec::{Memory, Spec};
use crate::{list, lookup, system};
use transaction::Transaction;
pub use transaction::{Node, block_signals};

pub fn create(spec: &Spec, format: Format) -> Result<()> {
    spec.memory()?;
    let control = Control::open()?;
    let others = control.regions()?;
    if let Some(holder) = list::named(&others, &spec.name) {
        bail!(
            "cannot create {:?}: {}",
            spec.name,
            Refusal::new(Cause::NameTaken, holder.id, 0)
        );
    }
    let made = publish_all(&control, &[(spec, Node::New)])?;
    for other in &list::overlapping(&control, &made[0])? {
        output::note(&format!(
            "peermem: warning: this overlaps {}, and revoking one leaves the other's NICs \
             writing; `peermem revoke --device` ends both",
            list::label(other)
        ));
    }
    format.print(&list::region_json(&made[0]), || {
        vec![describe(spec, Node::New, &made[0])]
    })
}

/// Returns the regions in the order of `wanted`.
pub fn publish_all(control: &Control, wanted: &[(&Spec, Node)]) -> Result<Vec<Info>> {
    // Taking a device disturbs its driver, so all that can fail without it goes first.
    let mut to_take = BTreeSet::new();
    for (spec, _) in wanted {
        let mut prepare = || {
            let Some(device) = device_to_take(spec)? else {
                return anyhow::Ok(());
            };
            check_takable(control, spec, device).map(|()| _ = to_take.insert(device))
        };
        prepare().with_context(|| format!("region {:?}", spec.name))?;
    }
    // A card is reset for its first attachment, unless a region in its BARs is live by then.
    let cards: BTreeSet<_> = wanted.iter().filter_map(|(spec, _)| spec.card).collect();
    let (late, early): (Vec<_>, _) = wanted.iter().copied().partition(|(spec, _)| {
        let range = bar_range(spec).ok().flatten();
        range.is_some_and(|(bar, _)| to_take.contains(&bar.device) || cards.contains(&bar.device))
    });
    let (with_cards, early): (Vec<_>, Vec<_>) =
        early.into_iter().partition(|it| it.0.card.is_some());
    let mut transaction = Transaction::begin(control)?;
    let add = |transaction: &mut Transaction, (spec, node): (&Spec, Node)| {
        let name = || format!("region {:?}", spec.name);
        let region = match node {
            Node::Kept => Region::open(&spec.name).with_context(name)?,
            _ => make(control, spec).with_context(name)?,
        };
        if node == Node::Replaced && spec.cache.is_some() {
            ensure!(
                spec.cache == Some(region.info()?.cache),
                "region {0:?}: another mapping, such as the old region, has fixed the cache mode; \
                 run `peermem remove {0}` first",
                spec.name
            );
        }
        transaction.attach(spec, node, &region).with_context(name)?;
        transaction.add(spec.clone(), node, region)
    };
    early
        .into_iter()
        .try_for_each(|one| add(&mut transaction, one))?;
    to_take
        .into_iter()
        .try_for_each(|device| transaction.take(device))?;
    (with_cards.into_iter().chain(late)).try_for_each(|one| add(&mut transaction, one))?;
    let mut made = transaction.commit()?;
    Ok(wanted
        .iter()
        .filter_map(|(spec, _)| made.remove(&spec.name))
        .collect())
}

fn make(control: &Control, spec: &Spec) -> Result<Region> {
    let options = spec.options()?;
    Ok(match spec.memory()? {
        Memory::Cma(length) => control.create_cma(length, options),
        Memory::Host(length) => control.create_host(length, options),
        Memory::Bar(part) => control.create_bar(part.bar, &[part.resolve()?], options),
        Memory::Physical(range) => control.create_physical(range.address, range.length, options),
    }?)
}

/// The part of a BAR that `spec` names, if it names one.
pub fn bar_range(spec: &Spec) -> Result<Option<(Bar, BarRange)>> {
    Ok(match spec.memory()? {
        Memory::Bar(part) => Some((part.bar, part.resolve()?)),
        Memory::Physical(range) => {
            let bars = system::memory_bars()?.into_iter();
            let spans = bars.map(|(bar, it)| (bar, it.start..it.start.saturating_add(it.size)));
            let found = system::innermost(spans, range.address);
            found.map(|(bar, offset)| (bar, BarRange::new(offset, range.length)))
        }
        Memory::Cma(_) | Memory::Host(_) => None,
    })
}

/// The device that `spec` wants peermem to take, unless it has that already.
pub fn device_to_take(spec: &Spec) -> Result<Option<PciAddress>> {
    let device = match (spec.take_device, spec.is_ram()) {
        (false, _) => None,
        (true, true) => spec.card,
        (true, false) => {
            let missing = "take-device applies only to a BAR, and none has the address";
            Some(bar_range(spec)?.context(missing)?.0.device)
        }
    };
    Ok(device.filter(|device| device.driver().as_deref() != Some("peermem")))
}

/// Makes the region for a moment. It passes over `excused`, and what taking the device would cure.
pub fn try_out(control: &Control, spec: &Spec, excused: &[Cause]) -> Result<()> {
    let curable = [
        Cause::BarClaimed,
        Cause::BarExclusive,
        Cause::DeviceOff,
        Cause::CacheConflict,
    ];
    make(control, spec).map(drop).or_else(|error| {
        match error.downcast_ref().and_then(peermem::Error::cause) {
            Some(cause) if excused.contains(&cause) => Ok(()),
            Some(cause) if spec.take_device && curable.contains(&cause) => Ok(()),
            _ => Err(error),
        }
    })
}

/// Fails if taking `device` would be in vain, or would disturb its users.
pub fn check_takable(control: &Control, spec: &Spec, device: PciAddress) -> Result<()> {
    if !spec.is_ram() {
        try_out(control, spec, &[])?;
    } else if !device.sysfs().exists() {
        bail!("card {device}: {}", Refusal::new(Cause::NoDevice, 0, 0));
    } else if control.is_withheld(device)? {
        bail!(
            "card {device}: {}",
            Refusal::new(Cause::DeviceWithheld, 0, 0)
        );
    }
    lookup::check_unused(control, device, "take")
}

pub fn describe(spec: &Spec, node: Node, info: &Info) -> String {
    if let (Node::Kept, Some(card)) = (node, spec.card) {
        return format!("attached {card} to {}", spec.name);
    }
    let Permissions { uid, gid, mode } = spec.permissions();
    let mut memory = format!("{} of {}", Bytes(info.length), info.source);
    if info.bar.is_some() {
        memory += &format!(" {}", list::location(info));
    } else if info.cache != CacheMode::WriteBack {
        memory += &format!(", {}", info.cache);
    }
    if let Some(node) = info.numa_node {
        memory += &format!(" on NUMA node {node}");
    }
    if let Some(asked) = spec.cache.filter(|&asked| asked != info.cache) {
        memory += &format!(" ({asked} was asked for, but another mapping has fixed the mode)");
    }
    if spec.read_only {
        memory += ", read-only";
    }
    if spec.allow_pin {
        memory += ", may be pinned";
    }
    if let Some(card) = spec.card {
        memory += &format!(", for the card {card}");
    }
    let (user, group) = (system::user_name(uid), system::group_name(gid));
    format!(
        "{} /dev/peermem-{}: {memory}, {user}:{group} {mode:04o}",
        node.verb(),
        spec.name
    )
}
