// SPDX-License-Identifier: MIT OR Apache-2.0

//! Times work together with what it leaves for the kernel to do later.
//!
//! After the work, the thread spins on its one CPU and adds up the time that is taken from it. That
//! is where RCU callbacks, lazy vmap purges and workqueues show. Sleeping would not do: under
//! `-icount` the clock moves while the CPU is idle.

use crate::profile::Profiler;
use anyhow::Result;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Several RCU grace periods, at any common tick rate.
const SETTLING: Duration = Duration::from_millis(100);
/// A step of the spin that is slower than the fastest by this much was interrupted.
const INTERRUPTION: Duration = Duration::from_nanos(500);
/// A batch this long dwarfs the noise of settling.
const BATCH: Duration = Duration::from_millis(20);

/// The cost of one operation in nanoseconds, which `-icount` makes instructions; or a plain count.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Figure {
    pub total: f64,
    /// The part of the total that came after the batch had returned.
    pub deferred: f64,
}

impl Figure {
    pub fn count(total: f64) -> Self {
        Self {
            total,
            deferred: 0.0,
        }
    }
}

pub struct Meter {
    rounds: usize,
    /// What the timer tick takes from a spin when there is nothing to do.
    background: Duration,
    profiler: Option<Profiler>,
}

/// Spins for [`SETTLING`] of its own, and returns the time that went to others meanwhile.
fn settle() -> Duration {
    let (mut own, mut taken, mut fastest) = (Duration::ZERO, Duration::ZERO, Duration::MAX);
    let mut last = Instant::now();
    while own < SETTLING {
        // An emulator counts these and skips them, whereas it reads the clock slowly.
        // SAFETY: They do nothing.
        unsafe { std::arch::asm!(".rept 2000", "nop", ".endr", options(nomem, nostack)) };
        let now = Instant::now();
        let step = now - std::mem::replace(&mut last, now);
        fastest = fastest.min(step);
        if step - fastest > INTERRUPTION {
            taken += step - fastest;
            own += fastest;
        } else {
            own += step;
        }
    }
    taken
}

impl Meter {
    /// Binds this thread to its CPU.
    pub fn new(rounds: usize, profile: bool) -> Result<Self> {
        let (cpu, mut only) = (sched_getcpu()?, CpuSet::new());
        only.set(cpu)?;
        sched_setaffinity(Pid::from_raw(0), &only)?;
        let mut quiet: Vec<_> = (0..15).map(|_| settle()).collect();
        quiet.sort();
        Ok(Self {
            rounds,
            background: quiet[quiet.len() / 2],
            profiler: profile.then(|| Profiler::new(cpu)).transpose()?,
        })
    }

    pub fn print_profile(&self, case: &str) {
        self.profiler.iter().for_each(|it| it.print(case));
    }

    /// The median round, divided by the `count` operations that `run` does. Only `run` is measured.
    pub fn batch<T>(
        &self,
        count: usize,
        mut prepare: impl FnMut() -> Result<T>,
        mut run: impl FnMut(&mut T) -> Result<()>,
        mut check: impl FnMut(T) -> Result<()>,
    ) -> Result<Figure> {
        let each = |time: Duration| time.as_nanos() as f64 / count as f64;
        self.median(|| {
            let mut state = prepare()?;
            settle();
            self.profiler.iter().try_for_each(Profiler::start)?;
            let start = Instant::now();
            run(&mut state)?;
            let direct = start.elapsed();
            self.profiler.iter().for_each(Profiler::leave_out_user_mode);
            let deferred = settle().saturating_sub(self.background);
            self.profiler.iter().try_for_each(Profiler::stop)?;
            check(state)?;
            Ok(Figure {
                total: each(direct + deferred),
                deferred: each(deferred),
            })
        })
    }

    pub fn median(&self, mut round: impl FnMut() -> Result<Figure>) -> Result<Figure> {
        let mut figures = (0..self.rounds)
            .map(|_| round())
            .collect::<Result<Vec<_>>>()?;
        figures.sort_by(|one, other| one.total.total_cmp(&other.total));
        Ok(figures[figures.len() / 2])
    }

    /// Measures a `step` that does `count` operations and can be repeated at will.
    pub fn repeat(&self, count: usize, mut step: impl FnMut() -> Result<()>) -> Result<Figure> {
        step()?;
        let start = Instant::now();
        step()?;
        let steps = BATCH.div_duration_f64(start.elapsed()).ceil() as usize;
        let run = |(): &mut ()| (0..steps).try_for_each(|_| step());
        self.batch(count * steps, || Ok(()), run, Ok)
    }
}
