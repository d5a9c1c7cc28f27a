// SPDX-License-Identifier: MIT OR Apache-2.0

//! `attach` and `detach`.

use anyhow::Result;
use peermem::{Bytes, Control, PciAddress, Region, TakenDevice};
use serde_json::json;

use crate::apply::pending::Pending;
use crate::output::{Format, hex, table};
use crate::{list, lookup, values};

#[derive(clap::Args)]
#[group(id = "attach")]
pub struct Attach {
    /// A published region
    #[arg(value_parser = values::name)]
    name: String,
    /// The card's PCI address
    #[arg(value_name = "BDF")]
    card: PciAddress,
    /// How many address bits the card can drive [default: what its driver has set; 32 for peermem]
    #[arg(long, value_name = "N", value_parser = values::address_bits)]
    address_bits: Option<u32>,
    /// Let the card only read, which needs the IOMMU
    #[arg(long)]
    read_only: bool,
    /// First replace the card's driver with peermem
    #[arg(long)]
    take_device: bool,
}

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
#[command(group = clap::ArgGroup::new("region"))]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true).args(["name", "id", "stopped"]))]
pub struct Detach {
    /// A published region
    #[arg(group = "region", value_parser = values::name)]
    name: Option<String>,
    /// Any region, by its id in `peermem list`
    #[arg(long, group = "region")]
    id: Option<u64>,
    /// You have stopped the card, so hold none of its addresses back
    ///
    /// Without a region this ends no attachment, and frees all that is held back for the card.
    #[arg(long)]
    stopped: bool,
    /// The card's PCI address
    #[arg(value_name = "BDF")]
    card: PciAddress,
}

pub fn attach(options: &Attach, format: Format) -> Result<()> {
    let Attach { name, card, .. } = options;
    let region = match options.read_only {
        true => Region::open_read_only(name),
        false => Region::open(name),
    }?;
    let mut taken = None;
    if options.take_device && card.driver().as_deref() != Some("peermem") {
        lookup::check_unused(&Control::open()?, *card, "take")?;
        taken = Some(TakenDevice::take(*card)?);
    }
    let attachment = region.attach(*card, options.address_bits)?;
    taken.into_iter().for_each(TakenDevice::keep);

    let offsets = attachment.runs.iter().scan(0, |next, run| {
        Some((std::mem::replace(next, *next + run.length), run))
    });
    let runs = offsets.clone().map(|(offset, run)| {
        json!({ "offset": offset, "address": hex(run.address), "length": run.length })
    });
    let report = json!({
        "id": region.id(),
        "name": name,
        "device": card.to_string(),
        "pins": attachment.pins,
        "runs": runs.collect::<Vec<_>>(),
    });
    format.print(&report, || {
        let fate = match attachment.pins {
            true => "no IOMMU can cut it off, so a revoke fails until it is detached",
            false => "a revoke makes the IOMMU cut it off",
        };
        let rows =
            offsets.map(|(at, run)| [hex(at), hex(run.address), Bytes(run.length).to_string()]);
        let mut lines = vec![format!("attached {card} to {name}; {fate}")];
        lines.extend(table(["OFFSET", "BUS ADDRESS", "LENGTH"], rows));
        lines
    })
}

pub fn detach(
    Detach {
        name,
        id,
        stopped,
        card,
    }: &Detach,
    format: Format,
) -> Result<()> {
    let control = Control::open()?;
    let find = || lookup::find_either(&control, name.as_deref(), *id);
    let info = (name.is_some() || id.is_some()).then(find).transpose()?;
    let id = info.as_ref().map(|info| info.id);
    let detach = || match (id, stopped) {
        (Some(id), false) => control.detach(id, *card),
        _ => control.detach_stopped(id, *card),
    };
    detach()?;
    // A recovery may be attaching a card that was lost. Otherwise nothing is left to detach.
    if let Some(_alone) = Pending::after_recovery() {
        let _ = detach();
    }
    let restricted = control
        .restricted()?
        .into_iter()
        .find(|it| it.device == *card);
    let held_back = restricted.map_or(0, |it| it.held_back);
    let report = json!({ "id": id, "name": info.as_ref().and_then(|info| info.name.as_ref()), "device": card.to_string(), "held_back": held_back });
    format.print(&report, || {
        let done = match &info {
            Some(info) => format!("detached {card} from {}", list::label(info)),
            None => format!("freed what was held back for {card}"),
        };
        let left = (held_back > 0).then(|| describe_held_back(*card, held_back).join("; "));
        [done].into_iter().chain(left).collect()
    })
}

/// What is held back, and how to free it.
pub fn describe_held_back(card: PciAddress, bytes: u64) -> [String; 2] {
    [
        format!(
            "{} of addresses are held back, because {card} may still use them",
            Bytes(bytes)
        ),
        format!("when you have stopped the card, `peermem detach --stopped {card}` frees them"),
    ]
}
