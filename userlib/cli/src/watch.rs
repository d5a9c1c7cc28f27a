// SPDX-License-Identifier: MIT OR Apache-2.0

//! `watch`.

use std::sync::mpsc::{self, SyncSender};
use std::thread;

use anyhow::Result;
use peermem::{Bytes, Control, Event, Log, Reason, What};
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
    let (logs, subject) = match options.refusals {
        true => (
            vec![(Log::Refusals, module.total_refusals)],
            "refused registrations",
        ),
        false => (
            vec![
                (Log::Revocations, module.total_revocations),
                (Log::Losses, module.total_losses),
            ],
            "revocations and lost cards",
        ),
    };
    output::note(&format!("watching for {subject}"));
    let mut history = Vec::new();
    let (sender, news) = mpsc::sync_channel(0);
    for (log, latest) in logs {
        let mut after = if options.history { 0 } else { latest };
        while let Some(event) = control.next_event(log, after)?.filter(|_| after < latest) {
            after = event.sequence;
            history.push(event);
        }
        // A call waits for one log alone.
        let (control, sender) = (Control::open()?, sender.clone());
        thread::spawn(move || follow(&control, log, after, &sender));
    }
    history.sort_by_key(|event| event.time);
    let events = history.into_iter().map(Ok).chain(news);
    for event in events.take(options.count.unwrap_or(u64::MAX) as usize) {
        let event = event?;
        format.print(&event_json(&event), || {
            let lost = (event.lost > 0).then(|| format!("{} earlier events were lost", event.lost));
            lost.into_iter().chain([describe(&event)]).collect()
        })?;
    }
    Ok(())
}

fn follow(control: &Control, log: Log, mut after: u64, out: &SyncSender<peermem::Result<Event>>) {
    loop {
        let event = match control.wait_event(log, after) {
            // Being stopped and continued ends the wait.
            Err(error) if error.errno() == nix::libc::EINTR => continue,
            event => event,
        };
        after = event.as_ref().map_or(after, |event| event.sequence);
        if out.send(event).is_err() {
            return;
        }
    }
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
        What::Lost(card, reason) => format!(
            "{memory} of {process} lost the card {card}, {}",
            fate(reason)
        ),
        What::Refused(refusal) => format!(
            "{process} could not {verb} {memory}: {}",
            refusal.describe()
        ),
        _ => format!("something happened to {memory}"),
    };
    let revoker = event.revoker.as_ref().map(list::process);
    let by = revoker.map_or_else(String::new, |it| format!(" (by {it})"));
    format!("{} {what}{by}", time(event))
}

/// What happened to a card that was lost.
fn fate(reason: Reason) -> &'static str {
    match reason {
        Reason::Requested => "which another process detached",
        Reason::DriverUnbound => "which was unbound or removed",
        Reason::DeviceWithheld => "which an administrator withheld",
        Reason::DeviceReset => "which was reset",
        Reason::DeviceError => "which reported a PCIe error",
        Reason::Sleep => "because the machine went to sleep",
        _ => "for a reason that this command cannot name",
    }
}

fn event_json(event: &Event) -> Value {
    let (kind, cause) = match event.what {
        What::Revoked(reason) => ("revoked", reason.name()),
        What::Refused(refusal) => ("refused", refusal.cause.name()),
        What::Lost(_, reason) => ("lost-card", reason.name()),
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
        "device": match event.what { What::Lost(card, _) => Some(card.to_string()), _ => None },
        "address": event.id.is_none().then(|| hex(event.address)),
        "length": event.length,
        "process": list::process_json(&event.process),
        "revoker": event.revoker.as_ref().map(list::process_json),
        "message": describe(event),
    })
}
