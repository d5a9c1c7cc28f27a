// SPDX-License-Identifier: MIT OR Apache-2.0

//! `create` and `apply`: making published regions, all or none.

mod transaction;

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail};
use peermem::{
    Bar, BarRange, Bytes, CacheMode, Cause, Control, DeviceMode, Info, Options, Permissions,
    Refusal, Region, Rights, Source, State,
};
use serde_json::json;

use crate::output::Format;
use crate::spec::{Memory, Spec};
use crate::{list, system, withdraw};
use transaction::Transaction;

pub fn create(spec: &Spec, format: Format) -> Result<()> {
    spec.memory()?;
    let control = Control::open()?;
    if let Some(holder) = list::named(&control.regions()?, &spec.name) {
        bail!(
            "cannot create {:?}: {}",
            spec.name,
            Refusal::new(Cause::NameTaken, holder.id, 0)
        );
    }
    let made = publish_all(&control, &[spec])?;
    format.print(&list::region_json(&made[0]), || {
        vec![describe(spec, &made[0])]
    })
}

/// Regions that exist as described are left alone, so a file can be applied again.
pub fn apply(specs: &[Spec], format: Format) -> Result<()> {
    let control = Control::open()?;
    let regions = control.regions()?;
    let existing: HashMap<_, _> = regions
        .iter()
        .filter_map(|info| Some((info.name.as_ref()?, info)))
        .collect();
    let (mut missing, mut unchanged) = (Vec::new(), Vec::new());
    for spec in specs {
        match existing.get(&spec.name).copied() {
            None => missing.push(spec),
            Some(info) if matches(spec, info)? => unchanged.push(info),
            Some(_) => bail!(
                "the region {0:?} exists but is no longer live or differs from the file, so nothing \
                 was changed; run `peermem remove {0}` first",
                spec.name
            ),
        }
    }
    let made = publish_all(&control, &missing).context("no region was created")?;
    let report = json!({
        "created": made.iter().map(list::region_json).collect::<Vec<_>>(),
        "unchanged": unchanged.iter().copied().map(list::region_json).collect::<Vec<_>>(),
    });
    format.print(&report, || {
        let kept = unchanged
            .iter()
            .map(|info| format!("{} is unchanged", list::label(info)));
        kept.chain(
            missing
                .iter()
                .zip(&made)
                .map(|(spec, info)| describe(spec, info)),
        )
        .collect()
    })
}

fn publish_all(control: &Control, specs: &[&Spec]) -> Result<Vec<Info>> {
    // Taking a device disturbs its driver, so all that can fail without it goes first.
    let mut to_take = BTreeSet::new();
    for spec in specs.iter().filter(|spec| spec.take_device) {
        to_take.extend(
            device_to_take(control, spec).with_context(|| format!("region {:?}", spec.name))?,
        );
    }
    let (late, early): (Vec<&Spec>, _) = specs.iter().partition(|spec| {
        let range = bar_range(spec).ok().flatten();
        range.is_some_and(|(bar, _)| to_take.contains(&bar.device))
    });
    let mut transaction = Transaction::begin(control)?;
    let add = |transaction: &mut Transaction, spec: &Spec| {
        let region = make(control, spec).with_context(|| format!("region {:?}", spec.name))?;
        transaction.add(spec.clone(), region)
    };
    early
        .into_iter()
        .try_for_each(|spec| add(&mut transaction, spec))?;
    to_take
        .into_iter()
        .try_for_each(|device| transaction.take(device))?;
    late.into_iter()
        .try_for_each(|spec| add(&mut transaction, spec))?;
    let mut made = transaction.commit()?;
    Ok(specs
        .iter()
        .filter_map(|spec| made.remove(&spec.name))
        .collect())
}

fn make(control: &Control, spec: &Spec) -> Result<Region> {
    let options = Options::default().cache(spec.cache.unwrap_or(CacheMode::Default));
    let options = if spec.read_only {
        options.read_only()
    } else {
        options
    };
    Ok(match spec.memory()? {
        Memory::Cma(length) => control.create_cma(length, options),
        Memory::Host(length) => control.create_host(length, options),
        Memory::Bar(part) => control.create_bar(part.bar, &[part.resolve()?], options),
        Memory::Physical(range) => control.create_physical(range.address, range.length, options),
    }?)
}

/// The part of a BAR that `spec` names, if it names one.
fn bar_range(spec: &Spec) -> Result<Option<(Bar, BarRange)>> {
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

/// The device of `spec`, unless peermem has it already. Fails if taking it would be in vain.
fn device_to_take(control: &Control, spec: &Spec) -> Result<Option<peermem::PciAddress>> {
    // These are the refusals that taking the device can cure.
    let curable = [
        Cause::BarClaimed,
        Cause::BarExclusive,
        Cause::DeviceOff,
        Cause::CacheConflict,
    ];
    if let Err(error) = make(control, spec) {
        let cause = error.downcast_ref().and_then(peermem::Error::cause);
        if !cause.is_some_and(|cause| curable.contains(&cause)) {
            return Err(error);
        }
    }
    let (bar, _) = bar_range(spec)?.context("no BAR contains the address")?;
    if bar.device.driver().as_deref() == Some("peermem") {
        return Ok(None);
    }
    withdraw::check_unused(control, bar.device, "take")?;
    Ok(Some(bar.device))
}

fn matches(spec: &Spec, info: &Info) -> Result<bool> {
    let same_memory = match spec.memory()? {
        Memory::Cma(length) => (info.source, info.length) == (Source::Cma, length),
        Memory::Host(length) => (info.source, info.length) == (Source::Host, length),
        Memory::Bar(_) | Memory::Physical(_) => {
            bar_range(spec)?
                == info
                    .bar
                    .map(|bar| (bar, BarRange::new(info.start, info.length)))
                && info.source == Source::Bar
        }
    };
    let node = std::fs::metadata(peermem::node_path(&spec.name)?)?;
    Ok(same_memory
        && info.state == State::Live
        && info.rights.contains(Rights::WRITE) != spec.read_only
        && Region::open_read_only(&spec.name)?
            .rights()
            .contains(Rights::PIN)
            == spec.allow_pin
        && spec.cache.is_none_or(|cache| cache == info.cache)
        && (!spec.take_device || info.device_mode == DeviceMode::Owned)
        && spec.permissions()
            == Permissions {
                uid: node.uid(),
                gid: node.gid(),
                mode: node.mode() & 0o777,
            })
}

fn describe(spec: &Spec, info: &Info) -> String {
    let Permissions { uid, gid, mode } = spec.permissions();
    let mut memory = format!("{} of {}", Bytes(info.length), info.source);
    if info.bar.is_some() {
        memory += &format!(" {}", list::location(info));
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
    let (user, group) = (system::user_name(uid), system::group_name(gid));
    format!(
        "created /dev/peermem-{}: {memory}, {user}:{group} {mode:04o}",
        spec.name
    )
}
