// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the test suite that Debian's rdma-core ships on the stock and on the distro kernel.
//! Whatever passes without the patches must pass with them.

mod comparison;

use anyhow::{Result, ensure};
use comparison::{BATCH, Comparison};
use peermem_rig::{Build, Guest, Image, Kernel, Machine, Process};
use std::collections::{BTreeMap, VecDeque};
use std::process::ExitCode;
use std::time::Duration;

/// For one line of output, so for one test.
const PATIENCE: Duration = Duration::from_secs(300);
const UNPACK: &str = "cp -r /usr/share/doc/rdma-core/tests /tmp && gunzip /tmp/tests/*.gz";
const SUITE: &str =
    "exec 2>&1 python3 -u -X faulthandler /tmp/tests/run_tests.py --dev rxe0 --gid 1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Passed,
    Skipped,
    Failed,
    /// It hung, or ended the suite's process.
    Crashed,
    KernelComplained,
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

fn start(guest: &Guest, names: &str) -> Result<Process> {
    let names = names.replace("tests.test_", "test_");
    guest.spawn(&["sh", "-c", &format!("{SUITE} -v {names}")])
}

/// Reads unittest's verbose output up to the verdict on `name`.
fn next_verdict(suite: &Process, name: &str) -> Verdict {
    let mut has_begun = false;
    while let Ok(line) = suite.read_line(PATIENCE) {
        has_begun |= line.contains(&format!("({name})"));
        match line.rsplit(" ... ").next().unwrap_or_default() {
            word if word.starts_with("Fatal Python") || word == "  Garbage-collecting" => {
                println!("{word}");
            }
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
        let suite = start(&guest, &remaining.make_contiguous().join(" "))?;
        while let Some(name) = remaining.pop_front() {
            let mut verdict = next_verdict(&suite, &name);
            if let Err(trouble) = guest.check_log() {
                println!("{trouble}");
                verdict = Verdict::KernelComplained;
            }
            if verdict != Verdict::Skipped {
                println!("{verdict:?} [{kernel}] {name}");
            }
            let is_first_try = verdicts.insert(name.clone(), verdict).is_none();
            // pyverbs crashes when Python collects what earlier tests left behind.
            if verdict == Verdict::Crashed && is_first_try {
                remaining.push_front(name);
            }
            if matches!(verdict, Verdict::Crashed | Verdict::KernelComplained) {
                drop(guest);
                guest = boot(&image)?;
                break;
            }
        }
    }
    Ok(verdicts)
}

fn passes_alone(kernel: Kernel, name: &str) -> Result<u32> {
    let guest = boot(&Image::build(kernel, Build::Dev)?)?;
    let mut passes = 0;
    for _ in 0..BATCH {
        passes += u32::from(next_verdict(&start(&guest, name)?, name) == Verdict::Passed);
    }
    guest.check_log()?;
    println!("Alone [{kernel}] {name}: passed {passes} of {BATCH} times");
    Ok(passes)
}

/// Some tests fail now and then on the stock kernel too, so one disagreement proves nothing.
fn judge(name: &str, patched: Option<&Verdict>) -> Result<Comparison> {
    Ok(match patched {
        Some(Verdict::Passed) => Comparison::Kept,
        Some(Verdict::KernelComplained) => Comparison::Lost,
        _ => comparison::compare(|kernel| passes_alone(kernel, name))?,
    })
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
    let (mut kept, mut lost) = (0, 0);
    for (name, _) in stock.iter().filter(|entry| *entry.1 == Verdict::Passed) {
        match judge(name, distro.get(name))? {
            Comparison::Kept => kept += 1,
            Comparison::Lost => {
                println!("FAILED {name}: does worse with the patches");
                lost += 1;
            }
            Comparison::Unsteady => println!("not compared {name}: unsteady on both kernels"),
        }
    }
    println!("{kept} passed, {lost} failed");
    ensure!(kept > 0, "nothing passed, so nothing was compared");
    Ok(if lost == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
