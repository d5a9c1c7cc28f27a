// SPDX-License-Identifier: MIT OR Apache-2.0

//! Prints and counts the verdicts.

use anyhow::Result;
use peermem_rig::Means;
use std::collections::BTreeMap;
use std::time::Instant;

/// A flood of output is cut to this many last lines.
const MOST_LINES: usize = 300;

#[derive(Default)]
pub struct Report {
    verbose: bool,
    passed: usize,
    failed: Vec<String>,
    on_demand: usize,
    lacking: BTreeMap<Means, usize>,
}

fn print_indented(text: &str) {
    let lines: Vec<_> = text.lines().collect();
    let cut = lines.len().saturating_sub(MOST_LINES);
    if cut > 0 {
        println!("    | ({cut} lines cut)");
    }
    for line in &lines[cut..] {
        println!("    | {line}");
    }
}

impl Report {
    pub fn new(verbose: bool) -> Self {
        Self {
            verbose,
            ..Self::default()
        }
    }

    /// `output` is what the test printed, and what the kernel logged meanwhile.
    pub fn record(&mut self, name: &str, start: Instant, verdict: Result<()>, output: &str) {
        let word = if verdict.is_ok() { "ok" } else { "FAILED" };
        println!("{word:6} {:6.1} s  {name}", start.elapsed().as_secs_f64());
        if self.verbose || verdict.is_err() {
            print_indented(output);
        }
        match verdict {
            Ok(()) => self.passed += 1,
            Err(reason) => {
                let reason = format!("{reason:#}");
                reason
                    .lines()
                    .take(MOST_LINES)
                    .for_each(|line| println!("    {line}"));
                self.failed.push(format!(
                    "{name}: {}",
                    reason.lines().next().unwrap_or_default()
                ));
            }
        }
    }

    pub fn leave_out(&mut self, name: &str) {
        println!("on demand        {name}");
        self.on_demand += 1;
    }

    pub fn cannot_run(&mut self, name: &str, means: Means) {
        println!("cannot run       {name}: it needs {means}");
        *self.lacking.entry(means).or_default() += 1;
    }

    /// Prints the summary, and returns whether all is well.
    pub fn conclude(self, cannot_run: Option<usize>) -> bool {
        println!();
        for failure in &self.failed {
            println!("FAILED {failure}");
        }
        for (means, count) in &self.lacking {
            println!("{count} not run: the guest lacks {means}");
        }
        if self.on_demand > 0 {
            println!(
                "{} not run: name them with T=, or pass ALL=1",
                self.on_demand
            );
        }
        let lacking: usize = self.lacking.values().sum();
        let miscounted = cannot_run.filter(|&expected| expected != lacking);
        if let Some(expected) = miscounted {
            println!("FAILED: {lacking} tests cannot run, and CANNOT_RUN says {expected}");
        }
        if self.passed == 0 {
            println!("FAILED: no test has passed");
        }
        println!("{} passed, {} failed", self.passed, self.failed.len());
        self.failed.is_empty() && miscounted.is_none() && self.passed > 0
    }
}
