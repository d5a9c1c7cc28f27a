// SPDX-License-Identifier: MIT OR Apache-2.0

//! `create` and `apply`: making published regions, all or none.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, Signal};
use peermem::{
    Bar, BarRange, Bytes, CacheMode, Cause, Control, DeviceMode, Info, Options, Permissions,
    Refusal, Region, Rights, Source, State, TakenDevice,
};
use serde_json::json;

use crate::output::Format;
use crate::spec::{Memory, Spec};
use crate::{list, system, withdraw};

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
    let existing = control.regions()?;
    let (mut missing, mut unchanged) = (Vec::new(), Vec::new());
    for spec in specs {
        match list::named(&existing, &spec.name) {
            None => missing.push(spec),
            Some(info) if matches(spec, info)? => unchanged.push(info),
            Some(_) => bail!(
                "the region {0:?} exists but is revoked or differs from the file, so nothing was \
                 changed; run `peermem remove {0}` first",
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
    let make_where = |regions: &mut [Option<Region>], wanted: &dyn Fn(&Spec) -> bool| {
        for (spec, region) in specs.iter().zip(regions).filter(|(spec, _)| wanted(spec)) {
            *region = Some(make(control, spec).with_context(|| format!("region {:?}", spec.name))?);
        }
        anyhow::Ok(())
    };
    // Taking a device disturbs its driver, so all that can fail without it goes first.
    let mut to_take = Vec::new();
    for spec in specs.iter().filter(|spec| spec.take_device) {
        to_take.extend(
            device_to_take(control, spec).with_context(|| format!("region {:?}", spec.name))?,
        );
    }
    let needs_taking = |spec: &Spec| {
        window(spec)
            .ok()
            .flatten()
            .is_some_and(|(bar, _)| to_take.contains(&bar.device))
    };
    let mut regions = vec![None; specs.len()];
    make_where(&mut regions, &|spec| !needs_taking(spec))?;

    // From here on, dying would leave half of the work in place.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_block()?;
    let taken = to_take
        .iter()
        .map(|&device| TakenDevice::take(device))
        .collect::<Result<Vec<_>, _>>()?;
    make_where(&mut regions, &needs_taking)?;

    let mut names = Names {
        control,
        published: Vec::new(),
    };
    let mut made = Vec::new();
    for (spec, region) in specs.iter().zip(regions.iter().flatten()) {
        region.publish(&spec.name, spec.permissions())?;
        names.published.push(&spec.name);
        made.push(region.info()?);
    }
    names.published.clear();
    taken.into_iter().for_each(TakenDevice::keep);
    Ok(made)
}

/// Names to remove again, unless all could be published.
struct Names<'a> {
    control: &'a Control,
    published: Vec<&'a str>,
}

impl Drop for Names<'_> {
    fn drop(&mut self) {
        for error in self
            .published
            .iter()
            .filter_map(|name| self.control.unpublish(name).err())
        {
            eprintln!("peermem: while undoing: {error}");
        }
    }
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
        Memory::Bar(window) => control.create_bar(window.bar, &[window.resolve()?], options),
        Memory::Physical(range) => control.create_physical(range.address, range.length, options),
    }?)
}

/// The part of a BAR that `spec` names, if it names one.
fn window(spec: &Spec) -> Result<Option<(Bar, BarRange)>> {
    Ok(match spec.memory()? {
        Memory::Bar(window) => Some((window.bar, window.resolve()?)),
        Memory::Physical(range) => {
            system::memory_bars()?
                .into_iter()
                .find_map(|(bar, resource)| {
                    let offset = range
                        .address
                        .checked_sub(resource.start)
                        .filter(|&offset| offset < resource.size)?;
                    Some((bar, BarRange::new(offset, range.length)))
                })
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
    let (bar, _) = window(spec)?.context("no BAR contains the address")?;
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
            window(spec)?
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
    let (user, group) = (system::user_name(uid), system::group_name(gid));
    format!(
        "created /dev/peermem-{}: {memory}, {user}:{group} {mode:04o}",
        spec.name
    )
}
