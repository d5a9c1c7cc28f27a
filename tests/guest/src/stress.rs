// SPDX-License-Identifier: MIT OR Apache-2.0

//! `make stress`: processes and threads race every operation, while this process kills them and
//! takes away their device, their NIC and the module. The [`racer`] meanwhile forks and moves large
//! regions during their revocation.
//!
//! There are two judges. Each result must fit the [`life`] of what it used, and the canary that is
//! put in revoked memory must never change. The seed fixes each thread's choices, but not how the
//! threads interleave.

mod agenda;
mod canary;
mod crew;
mod life;
mod part;
mod place;
mod pool;
mod pressure;
mod racer;
mod scoreboard;
mod slot;
mod view;
mod worker;

use crate::edu;
use crate::support::*;
use anyhow::{Context, Result, bail, ensure};
use crew::Crew;
use fastrand::Rng;
use peermem_harness::guest_test;
use pressure::Pressure;
use scoreboard::{Event, Scoreboard};
use slot::Slot;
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

/// A run that has not reached its counts after this many rounds more than it needs never will.
const SPARE_ROUNDS: u64 = 10;

/// The run ends at `operations` or `duration`, but not before it has seen the events of `rounds`.
struct Limits {
    operations: u64,
    duration: Duration,
    rounds: u64,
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

fn disrupt(event: Event, crew: &mut Crew, slot: &mut Slot) -> Result<()> {
    match event {
        Event::Sigkill => crew.kill_one(),
        Event::DeleteLink => crew.delete_link(),
        Event::Reload => crew.reload(),
        Event::Bind => slot.bind(),
        Event::Rebind => slot.rebind(),
        Event::Reset => slot.reset(),
        Event::Removal => slot.remove(),
        Event::Replug => slot.replug(),
        Event::Withhold => slot.withhold(),
        Event::DecodingOff => slot.turn_off(),
        Event::Sleep => crew.sleep(),
        _ => bail!("it is no disruption"),
    }
    .with_context(|| format!("during {event:?}"))?;
    Scoreboard::get().count(event);
    Ok(())
}

fn stress(mut random: Rng, limits: Limits) -> Result<()> {
    let (board, start) = (Scoreboard::get(), Instant::now());
    let driver = edu::Driver::load()?;
    let _both_routes = Parameter::of_module("rdma_rxe", "peer_memory", "Y")?;
    let _cut = Parameter::set("iommu_revoke", "Y")?;
    // The heap's driver takes a while to load, and workers would race for that.
    cma_heap(PAGE)?;
    let _disk = Disk::shared()?;
    let _interrupter = pci::Binding::new(peermem_harness::device::E1000E, "peermem")?;
    let pressure = Pressure::start()?;
    let mut slot = Slot::new(random.fork());
    let mut crew = Crew::start(random.fork(), driver.edu(), &pressure.cgroup)?;
    let (mut round, mut events) = (0, agenda::round(0, &mut random));
    let mut longest_calm = 50;
    loop {
        let goal = board.operations() + random.u64(..longest_calm);
        watch(&mut crew, &pressure, goal)?;
        let (operations, elapsed) = (board.operations(), start.elapsed());
        let shortfall = agenda::shortfall(limits.rounds);
        if shortfall.is_empty() {
            if operations >= limits.operations || elapsed >= limits.duration {
                break;
            }
            // The time that is left goes to workers that live longer.
            longest_calm = 1000;
        } else if elapsed >= limits.duration && round >= limits.rounds + SPARE_ROUNDS {
            bail!("after {round} rounds the run has not reached these counts: {shortfall:?}");
        }
        let event = match events.last() {
            Some(Event::Reset) if !slot.is_owned() => Event::Bind,
            _ => events.pop().context("a round is never empty")?,
        };
        disrupt(event, &mut crew, &mut slot)?;
        if events.is_empty() {
            round += 1;
            println!(
                "round {round}: {operations} operations after {} s",
                elapsed.as_secs()
            );
            events = agenda::round(round, &mut random);
        }
    }
    crew.finish()?;
    slot.check_old_half()?;
    println!("{} pages reclaimed", pressure.finish()?);
    Ok(())
}

#[guest_test(dmabuf_route, needs = [CmaHeap, PinnedRevocable], seconds = 300)]
fn random_operations() -> Result<()> {
    let seed = setting("SEED", 1)?;
    let limits = Limits {
        operations: setting("OPERATIONS", u64::MAX)?,
        duration: Duration::from_secs(60 * setting("MINUTES", 1)?),
        rounds: setting("ROUNDS", 1)?,
    };
    // A crash of the kernel leaves no later chance to say it.
    println!("SEED={seed}");
    let (board, start) = (Scoreboard::create()?, Instant::now());
    let verdict = stress(Rng::with_seed(seed), limits);
    let (operations, seconds) = (board.operations(), start.elapsed().as_secs());
    println!("{operations} operations in {seconds} s\n{board}");
    verdict.with_context(|| format!("with SEED={seed}"))
}
