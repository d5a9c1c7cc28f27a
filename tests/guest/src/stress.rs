// SPDX-License-Identifier: MIT OR Apache-2.0

//! `make stress`: processes and threads race every operation, while this process kills them and
//! takes away their device, their NIC and the module.
//!
//! There are two judges. Each result must fit the [`life`] of what it used, and the canary that is
//! put in revoked memory must never change. The seed fixes each thread's choices, but not how the
//! threads interleave.

mod crew;
mod life;
mod part;
mod pool;
mod pressure;
mod scoreboard;
mod view;
mod worker;

use crate::edu;
use crate::support::*;
use anyhow::{Context, Result, ensure};
use crew::{Crew, Disruption};
use fastrand::Rng;
use peermem_harness::guest_test;
use pressure::Pressure;
use scoreboard::Scoreboard;
use std::time::{Duration, Instant};
use std::{env, thread};

/// The number in an environment variable.
pub fn setting(name: &str, default: u64) -> Result<u64> {
    let Ok(text) = env::var(name) else {
        return Ok(default);
    };
    let value = text.parse();
    value.with_context(|| format!("{name} is {text:?}, which is not a whole number"))
}

/// The run ends at the first of these, but not before it has seen every kind of event.
struct Limits {
    operations: u64,
    duration: Duration,
}

/// Lets the workers run until they have done `operations` in all.
fn watch(crew: &mut Crew, pressure: &Pressure, operations: u64) -> Result<()> {
    let board = Scoreboard::get();
    let mut progress = (board.operations(), Instant::now());
    while progress.0 < operations {
        thread::sleep(Duration::from_millis(100));
        crew.check()?;
        pressure.check()?;
        match board.operations() {
            done if done > progress.0 => progress = (done, Instant::now()),
            _ => ensure!(progress.1.elapsed() < 2 * PATIENCE, "the workers are stuck"),
        }
    }
    Ok(())
}

fn stress(mut random: Rng, limits: Limits) -> Result<()> {
    let (board, start) = (Scoreboard::create()?, Instant::now());
    let driver = edu::Driver::load()?;
    // The heap's driver takes a while to load, and workers would race for that.
    cma_heap(PAGE)?;
    let pressure = Pressure::start()?;
    let mut crew = Crew::start(random.fork(), driver.edu(), &pressure.cgroup)?;
    let mut agenda = Vec::new();
    loop {
        // A short run spends less time between two disruptions, since it must see them all.
        let longest_calm = (board.operations() / 4).clamp(100, 1000);
        let goal = board.operations() + random.u64(longest_calm / 2..longest_calm);
        watch(&mut crew, &pressure, goal)?;
        let enough = board.operations() >= limits.operations || start.elapsed() >= limits.duration;
        if enough && board.has_seen_everything() {
            break;
        }
        if agenda.is_empty() {
            agenda.extend(Disruption::ROUND);
            random.shuffle(&mut agenda);
        }
        let disruption = agenda.pop().context("a round is never empty")?;
        if agenda.is_empty() {
            let (operations, seconds) = (board.operations(), start.elapsed().as_secs());
            println!("{operations} operations after {seconds} s");
        }
        crew.suffer(disruption)
            .with_context(|| format!("during {disruption:?}"))?;
    }
    crew.finish()?;
    let (operations, seconds) = (board.operations(), start.elapsed().as_secs());
    println!("{operations} operations in {seconds} s\n{board}");
    println!("{:8} pages reclaimed", pressure.finish()?);
    Ok(())
}

#[guest_test(kernels = [Distro, Debug], seconds = 200)]
fn random_operations() -> Result<()> {
    let seed = setting("SEED", 1)?;
    let limits = Limits {
        operations: setting("OPERATIONS", u64::MAX)?,
        duration: Duration::from_secs(60 * setting("MINUTES", 1)?),
    };
    // A crash of the kernel leaves no later chance to say it.
    println!("SEED={seed}");
    stress(Rng::with_seed(seed), limits).with_context(|| format!("with SEED={seed}"))
}
