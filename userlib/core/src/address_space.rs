// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells ordinary memory from the mappings of regions and drivers.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use crate::error::Failure;
use crate::node::open_control;
use crate::{MemoryKind, abi, ioctl};

/// Whether a region, a BAR or a driver's buffer is mapped anywhere in `range`.
pub fn has_device_memory(range: Range<u64>) -> Result<bool, Failure> {
    // Reading smaps walks the page tables of the whole process, so it is the second choice.
    ask_module(range.clone()).map_or_else(|| read_smaps(range), Ok)
}

/// `None` for a process that cannot use `/dev/peermem`.
fn ask_module(Range { mut start, end }: Range<u64>) -> Option<bool> {
    let control = open_control().ok()?;
    while start < end {
        let question = abi::peermem_query {
            address: start,
            length: end - start,
            ..Default::default()
        };
        let answer = ioctl::call(&control, abi::PEERMEM_QUERY, question).ok()?;
        let kind = MemoryKind::from_raw(answer.out_memory);
        if !matches!(kind, MemoryKind::Host | MemoryKind::Unmapped) {
            return Some(true);
        }
        start += answer.out_length.max(1);
    }
    Some(false)
}

fn read_smaps(range: Range<u64>) -> Result<bool, Failure> {
    let unreadable = |error: std::io::Error| {
        let Failure { errno, text, .. } = error.into();
        let advice = "these access flags need it or /dev/peermem, to tell what is mapped there";
        Failure::new(errno, format!("/proc/self/smaps: {text}; {advice}"))
    };
    let smaps = BufReader::new(File::open("/proc/self/smaps").map_err(unreadable)?);
    let mut overlaps = false;
    for line in smaps.split(b'\n') {
        let line = line.map_err(unreadable)?;
        let line = String::from_utf8_lossy(&line);
        if let Some(mapping) = heading(&line) {
            if mapping.start >= range.end {
                break;
            }
            overlaps = mapping.end > range.start;
        } else if let Some(flags) = line.strip_prefix("VmFlags:").filter(|_| overlaps) {
            let has = |wanted| flags.split(' ').any(|flag| flag == wanted);
            // The last is a region on a kernel where its mapping cannot have `VM_IO`.
            if has("pf") || has("io") || ["mm", "de", "dd"].into_iter().all(has) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The addresses in the first line of a mapping's entry.
pub fn heading(line: &str) -> Option<Range<u64>> {
    let (start, end) = line.split(' ').next()?.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}
