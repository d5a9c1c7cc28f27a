// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the card tells the rig: its counts, and a log of what it refused.

use crate::controls::Count;
use std::fmt::Arguments;
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const KINDS: usize = Count::Datagrams as usize + 1;
/// A guest cannot fill the host's disk.
const MOST_LINES: u32 = 10_000;

static COUNTS: [AtomicU32; KINDS] = [const { AtomicU32::new(0) }; KINDS];
static LINES: AtomicU32 = AtomicU32::new(0);

pub fn add(count: Count, amount: usize) {
    COUNTS[count as usize].fetch_add(amount as u32, Relaxed);
}

pub fn set(count: Count, value: u32) {
    COUNTS[count as usize].store(value, Relaxed);
}

pub fn read(index: usize) -> Option<u32> {
    COUNTS.get(index).map(|count| count.load(Relaxed))
}

/// Adds a line to QEMU's own messages.
pub fn log(line: Arguments) {
    if LINES.load(Relaxed) < MOST_LINES {
        LINES.fetch_add(1, Relaxed);
        let _ = writeln!(std::io::stderr(), "connectx: {line}");
    }
}
