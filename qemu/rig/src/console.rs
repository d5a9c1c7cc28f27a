// SPDX-License-Identifier: MIT OR Apache-2.0

//! Collects the kernel's log, and finds its reports of trouble.

use crate::watched::Watched;
use anyhow::Result;
use peermem_harness::protocol::message::MARK;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// How the kernel's reports begin. A healthy log has these words too, but never first on a line.
const SPLATS: &[&str] = &[
    "------------[ cut here ]",
    "WARNING:",
    "BUG:",
    "kernel BUG at",
    "Oops:",
    "Unable to handle kernel",
    "Internal error:",
    "SError Interrupt",
    "Kernel panic",
    "UBSAN:",
    "INFO: task ",
    "INFO: trying to register non-static key",
    "rcu: INFO:",
    "watchdog: BUG:",
    "rust_kernel: panicked",
];

fn without_timestamp(line: &str) -> &str {
    let stamped = line
        .strip_prefix('[')
        .and_then(|rest| rest.split_once("] "));
    stamped.map_or(line, |(_, message)| message)
}

/// Returns the first line of the first report in `log`.
pub fn find_splat(log: &str) -> Option<&str> {
    log.lines()
        .map(without_timestamp)
        .filter(|line| SPLATS.iter().any(|start| line.starts_with(start)))
        // That line opens a report without saying what it is about.
        .min_by_key(|line| line.starts_with(SPLATS[0]))
}

#[derive(Default)]
struct Log {
    text: String,
    latest_mark: u64,
}

/// The guest's serial console.
pub struct Console(Arc<Watched<Log>>);

impl Console {
    pub fn follow(serial: impl Read + Send + 'static) -> Self {
        let log = Arc::new(Watched::<Log>::default());
        let console = Self(log.clone());
        thread::spawn(move || {
            for line in BufReader::new(serial).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let line = line.trim_end();
                let mark = without_timestamp(line).strip_prefix(MARK);
                log.with(|log| match mark.and_then(|number| number.parse().ok()) {
                    Some(number) => log.latest_mark = number,
                    None => log.text.extend([line, "\n"]),
                });
            }
            log.close();
        });
        console
    }

    pub fn wait_for_mark(&self, number: u64, patience: Duration) -> Result<()> {
        self.0.wait("its log was complete", patience, |log| {
            (log.latest_mark >= number).then_some(())
        })
    }

    /// Everything logged so far.
    pub fn text(&self) -> String {
        self.0.with(|log| log.text.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::find_splat;

    #[test]
    fn a_healthy_log_has_no_splat() {
        let log = "[    0.1] Speculative Return Stack Overflow: WARNING: See the guide\n\
                   [    0.2] DMA-API: debugging enabled by kernel config\n\
                   [    0.3] PCI: Using host bridge windows from ACPI; report a bug\n";
        assert_eq!(find_splat(log), None);
    }

    #[test]
    fn a_splat_is_named_by_its_first_telling_line() {
        for report in [
            "WARNING: mm/gup.c:57 at pin+0x1/0x2, CPU#0: test/1",
            "WARNING: possible circular locking dependency detected",
            "BUG: KASAN: slab-use-after-free in copy+0x1/0x2",
            "Oops: general protection fault, probably for non-canonical address",
            "Internal error: Oops: 0000000096000021 [#1] SMP",
            "INFO: task test:1 blocked for more than 120 seconds.",
        ] {
            let log = format!("[ 1.0] ------------[ cut here ]---\n[ 1.1] {report}\nKernel panic");
            assert_eq!(find_splat(&log), Some(report));
        }
    }
}
