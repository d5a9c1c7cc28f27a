// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's trace events.

use super::{read_text, write_text};
use anyhow::Result;

const TRACING: &str = "/sys/kernel/tracing";

/// Records a class of events until drop.
pub struct Trace(());

impl Trace {
    /// `events` is written as for `set_event`, such as `peermem:*`.
    pub fn start(events: &str) -> Result<Self> {
        write_text(format!("{TRACING}/trace"), "")?;
        write_text(format!("{TRACING}/set_event"), events).map(Self)
    }

    /// Each event so far, as "name: fields".
    pub fn events(&self) -> Result<Vec<String>> {
        let trace = read_text(format!("{TRACING}/trace"))?;
        let events = trace.lines().filter(|line| !line.starts_with('#'));
        Ok(events
            .filter_map(|line| Some(line.split_once(": ")?.1.to_owned()))
            .collect())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let _ = write_text(format!("{TRACING}/set_event"), "");
        let _ = write_text(format!("{TRACING}/set_event_pid"), "");
    }
}

/// The numbers of the system calls that `work` makes.
pub fn system_calls<T>(work: impl FnOnce() -> T) -> Result<(T, Vec<i64>)> {
    write_text(
        format!("{TRACING}/set_event_pid"),
        &std::process::id().to_string(),
    )?;
    let trace = Trace::start("raw_syscalls:sys_enter")?;
    let mark = nix::unistd::getppid;
    let (_, result, _) = (mark(), work(), mark());
    // Or reading the trace would add to it without end.
    write_text(format!("{TRACING}/set_event"), "")?;
    let events = trace.events()?;
    let numbers = events
        .iter()
        .filter_map(|event| event.split(' ').nth(2)?.parse().ok());
    let numbers: Vec<i64> = numbers.collect();
    let parts: Vec<_> = numbers
        .split(|&number| number == libc::SYS_getppid)
        .collect();
    assert_eq!(parts.len(), 3, "both marks are in the trace");
    Ok((result, parts[1].to_vec()))
}
