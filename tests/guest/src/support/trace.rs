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

    /// Records only what happens on the main thread.
    pub fn of_this_process(events: &str) -> Result<Self> {
        let process = std::process::id().to_string();
        write_text(format!("{TRACING}/set_event_pid"), &process)?;
        Self::start(events)
    }

    /// Each event so far, as "name: fields", but for those of interrupt handlers.
    pub fn events(&self) -> Result<Vec<String>> {
        let trace = read_text(format!("{TRACING}/trace"))?;
        // The third flag after the CPU's number marks an interrupt.
        let in_task = |line: &&str| line.split_once("] ").is_some_and(|it| &it.1[2..3] == ".");
        let events = trace
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter(in_task);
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
    let trace = Trace::of_this_process("raw_syscalls:sys_enter")?;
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
