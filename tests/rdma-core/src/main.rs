// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the test suite that Debian's rdma-core ships on the stock and on the distro kernel.
//! Whatever passes without the patches must pass with them.

use anyhow::{Result, ensure};
use peermem_rig::{Build, Guest, Image, Kernel, Machine, Process};
use std::collections::{BTreeMap, VecDeque};
use std::process::ExitCode;
use std::time::Duration;

/// For one line of output, so for one test.
const PATIENCE: Duration = Duration::from_secs(300);
const UNPACK: &str = "cp -r /usr/share/doc/rdma-core/tests /tmp && gunzip /tmp/tests/*.gz";
const SUITE: &str = "exec 2>&1 python3 -u /tmp/tests/run_tests.py --dev rxe0 --gid 1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Passed,
    Skipped,
    Failed,
    /// It hung, or ended the suite's process or the kernel.
    Crashed,
}

fn boot(image: &Image) -> Result<Guest> {
    let guest = Guest::boot(image, &Machine::default())?;
    let unpacked = guest.run(&["sh", "-c", UNPACK], PATIENCE)?;
    ensure!(
        unpacked.status == 0,
        "unpacking the suite: {}",
        unpacked.stderr
    );
    Ok(guest)
}

fn list(guest: &Guest) -> Result<VecDeque<String>> {
    let listing = guest
        .run(&["sh", "-c", &format!("{SUITE} --list-tests")], PATIENCE)?
        .stdout;
    let names = listing.lines().filter(|line| line.starts_with("tests."));
    let names: VecDeque<_> = names.map(String::from).collect();
    ensure!(!names.is_empty(), "the suite has no tests\n{listing}");
    Ok(names)
}

/// Reads unittest's verbose output up to the verdict on `name`.
fn next_verdict(suite: &Process, name: &str) -> Verdict {
    let mut has_begun = false;
    while let Ok(line) = suite.read_line(PATIENCE) {
        has_begun |= line.contains(&format!("({name})"));
        match line.rsplit(" ... ").next().unwrap_or_default() {
            _ if !has_begun => {}
            "ok" => return Verdict::Passed,
            "FAIL" | "ERROR" => return Verdict::Failed,
            word if word.starts_with("skipped") => return Verdict::Skipped,
            _ => {}
        }
    }
    Verdict::Crashed
}

fn run_suite(kernel: Kernel) -> Result<BTreeMap<String, Verdict>> {
    let image = Image::build(kernel, Build::Dev)?;
    let mut guest = boot(&image)?;
    let mut remaining = list(&guest)?;
    let mut verdicts = BTreeMap::new();
    while !remaining.is_empty() {
        let names = remaining
            .make_contiguous()
            .join(" ")
            .replace("tests.test_", "test_");
        let suite = guest.spawn(&["sh", "-c", &format!("{SUITE} -v {names}")])?;
        while let Some(name) = remaining.pop_front() {
            let mut verdict = next_verdict(&suite, &name);
            if let Err(trouble) = guest.check_log() {
                println!("{trouble}");
                verdict = Verdict::Crashed;
            }
            if verdict != Verdict::Skipped {
                println!("{verdict:?} [{kernel}] {name}");
            }
            verdicts.insert(name, verdict);
            if verdict == Verdict::Crashed {
                drop(guest);
                guest = boot(&image)?;
                break;
            }
        }
    }
    Ok(verdicts)
}

fn main() -> Result<ExitCode> {
    let (stock, distro) = (run_suite(Kernel::Stock)?, run_suite(Kernel::Distro)?);
    for (kernel, verdicts) in [(Kernel::Stock, &stock), (Kernel::Distro, &distro)] {
        let mut counts = BTreeMap::<Verdict, usize>::new();
        verdicts
            .values()
            .for_each(|&verdict| *counts.entry(verdict).or_default() += 1);
        println!("{kernel}: {counts:?}");
    }
    let (kept, lost): (Vec<_>, Vec<_>) = stock
        .iter()
        .filter_map(|(name, &verdict)| (verdict == Verdict::Passed).then_some(name))
        .partition(|&name| distro.get(name) == Some(&Verdict::Passed));
    for name in &lost {
        println!("FAILED {name}: passes only without the patches");
    }
    println!("{} passed, {} failed", kept.len(), lost.len());
    ensure!(!kept.is_empty(), "nothing passed, so nothing was compared");
    Ok(if lost.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
