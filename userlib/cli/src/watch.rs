// SPDX-License-Identifier: MIT OR Apache-2.0

//! `watch`.

use anyhow::Result;
use peermem::{Bytes, Control, Event, Log, What};
use serde_json::{Value, json};

use crate::list;
use crate::output::{self, Format, hex};

#[derive(clap::Args)]
pub struct Options {
    /// Print refused registrations instead
    #[arg(long)]
    refusals: bool,
    /// Start with the events that the module still remembers
    #[arg(long)]
    history: bool,
    /// Exit after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

pub fn run(options: &Options, format: Format) -> Result<()> {
    let control = Control::open()?;
    let module = control.module()?;
    let (log, latest, subject) = if options.refusals {
        (
            Log::Refusals,
            module.total_refusals,
            "refused registrations",
        )
    } else {
        (Log::Revocations, module.total_revocations, "revocations")
    };
    output::note(&format!("watching for {subject}"));
    let mut after = if options.history { 0 } else { latest };
    let mut left = options.count.unwrap_or(u64::MAX);
    while left > 0 {
        let event = match control.wait_event(log, after) {
            // Being stopped and continued ends the wait.
            Err(error) if error.errno() == nix::libc::EINTR => continue,
            event => event?,
        };
        format.print(&event_json(&event), || {
            let lost = (event.lost > 0).then(|| format!("{} earlier events were lost", event.lost));
            lost.into_iter().chain([describe(&event)]).collect()
        })?;
        (after, left) = (event.sequence, left - 1);
    }
    Ok(())
}

fn time(event: &Event) -> String {
    humantime::format_rfc3339_millis(event.time).to_string()
}

/// One line, without the remedy.
pub fn describe(event: &Event) -> String {
    let (length, process) = (Bytes(event.length), list::process(&event.process));
    let memory = match (&event.name, event.id) {
        (Some(name), Some(id)) => format!("{name} (region {id}, {length})"),
        (None, Some(id)) => format!("region {id} ({length})"),
        (_, None) => format!("{length} at {}", hex(event.address)),
    };
    // Only the importer of a dma-buf is refused by the region, and it need not be a NIC.
    let verb = if event.id.is_some() {
        "import"
    } else {
        "register"
    };
    let what = match event.what {
        What::Revoked(reason) => format!(
            "{memory} of {process} was revoked because {}",
            reason.describe()
        ),
        What::Refused(refusal) => format!(
            "{process} could not {verb} {memory}: {}",
            refusal.describe()
        ),
        _ => format!("something happened to {memory}"),
    };
    format!("{} {what}", time(event))
}

fn event_json(event: &Event) -> Value {
    let (kind, cause) = match event.what {
        What::Revoked(reason) => ("revoked", reason.name()),
        What::Refused(refusal) => ("refused", refusal.cause.name()),
        _ => ("unknown", "unknown"),
    };
    json!({
        "event": kind,
        "cause": cause,
        "sequence": event.sequence,
        "lost": event.lost,
        "time": time(event),
        "id": event.id,
        "name": event.name,
        "address": event.id.is_none().then(|| hex(event.address)),
        "length": event.length,
        "process": list::process_json(&event.process),
        "message": describe(event),
    })
}
