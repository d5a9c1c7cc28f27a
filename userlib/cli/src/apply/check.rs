// SPDX-License-Identifier: MIT OR Apache-2.0

//! `apply --check`: how a file was understood, and what would be refused.

use anyhow::{Context, Result, bail};
use peermem::{Cause, Control, Permissions, Refusal};
use serde_json::json;

use crate::output::{Format, hex};
use crate::spec::{Memory, Spec};
use crate::values::BarPart;
use crate::{publish, system};

/// Prints the commands that would do the same.
pub fn run(specs: &[Spec], format: Format) -> Result<()> {
    let control = Control::open().ok();
    let describe = |spec: &Spec| {
        check(control.as_ref(), spec).with_context(|| format!("region {:?}", spec.name))?;
        create_arguments(spec)
    };
    let commands = specs.iter().map(describe).collect::<Result<Vec<_>>>()?;
    format.print(&json!({ "create": commands }), || {
        commands
            .iter()
            .map(|words| format!("peermem create {}", words.join(" ")))
            .collect()
    })
}

fn refuse(cause: Cause, asked: u64, limit: u64) -> Result<()> {
    bail!("{}", Refusal::new(cause, asked, limit))
}

/// It takes no RAM and no device. What only the module knows of a BAR is checked for root alone.
fn check(control: Option<&Control>, spec: &Spec) -> Result<()> {
    let (start, length) = match spec.memory()? {
        Memory::Cma(length) | Memory::Host(length) => (0, length),
        Memory::Physical(range) => (range.address, range.length),
        Memory::Bar(part) => {
            let (range, size) = (part.resolve()?, part.bar.size()?);
            let end = range.offset.saturating_add(range.length);
            if end > size {
                return refuse(Cause::PastBar, end, size);
            }
            (range.offset, range.length)
        }
    };
    let page = system::page_size();
    if length == 0 {
        return refuse(Cause::ZeroLength, 0, 0);
    }
    if let Some(odd) = [start, length].into_iter().find(|it| it % page != 0) {
        return refuse(Cause::Unaligned, odd, page);
    }
    if let Some(odd) = spec.placement()?.align.filter(|it| !it.is_power_of_two()) {
        return refuse(Cause::BadAlignment, odd, 0);
    }
    if spec.is_ram() && spec.cache.is_some() && cfg!(target_arch = "x86_64") {
        return refuse(Cause::NoUncachedRam, 0, 0);
    }
    if let Some(card) = spec.card.filter(|card| !card.sysfs().exists()) {
        bail!("card {card}: {}", Refusal::new(Cause::NoDevice, 0, 0));
    }
    match control.filter(|_| !spec.is_ram()) {
        Some(control) => publish::try_out(control, spec, &[Cause::NoCapability]),
        None => Ok(()),
    }
}

pub fn create_arguments(spec: &Spec) -> Result<Vec<String>> {
    let source = match spec.memory()? {
        Memory::Cma(length) => format!("--cma={length}"),
        Memory::Host(length) => format!("--host={length}"),
        Memory::Bar(BarPart { bar, range: None }) => format!("--bar={bar}"),
        Memory::Bar(BarPart {
            bar,
            range: Some(range),
        }) => {
            format!("--bar={bar}:{}:{}", hex(range.offset), range.length)
        }
        Memory::Physical(range) => format!("--phys={}:{}", hex(range.address), range.length),
    };
    let Permissions { uid, gid, mode } = spec.permissions();
    let options = [
        spec.read_only.then(|| "--read-only".into()),
        spec.cache.map(|cache| format!("--cache={cache}")),
        spec.will_sync.then(|| "--will-sync".into()),
        spec.numa_node.map(|node| format!("--numa-node={node}")),
        spec.below.map(|end| format!("--below={}", hex(end))),
        spec.align.map(|size| format!("--align={size}")),
        (spec.cma_area.as_ref()).map(|name| format!("--cma-area={name}")),
        spec.card.map(|card| format!("--card={card}")),
        (spec.address_bits).map(|bits| format!("--address-bits={bits}")),
        spec.take_device.then(|| "--take-device".into()),
        spec.allow_pin.then(|| "--allow-pin".into()),
    ];
    let mut words = vec![spec.name.clone(), source];
    words.extend(options.into_iter().flatten());
    words.extend([
        format!("--owner={uid}"),
        format!("--group={gid}"),
        format!("--mode={mode:04o}"),
    ]);
    Ok(words)
}
