// SPDX-License-Identifier: MIT OR Apache-2.0

//! Times work together with what it leaves for the kernel to do later.
//!
//! After the work, the thread spins on its one CPU and adds up the time that is taken from it. That
//! is where RCU callbacks, lazy vmap purges and workqueues show. Sleeping would not do: under
//! `-icount` the clock moves while the CPU is idle.

use crate::profile::Profiler;
use anyhow::Result;
use nix::errno::Errno;
use nix::libc::{SCHED_IDLE, sched_setscheduler};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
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
    fn of(count: usize, direct: Duration, deferred: Duration) -> Self {
        let each = |time: Duration| time.as_nanos() as f64 / count as f64;
        Self {
            total: each(direct + deferred),
            deferred: each(deferred),
        }
    }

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

/// Spins until it `is_done`, given its own time. Returns that, and the time that went to others.
fn spin(is_done: impl Fn(Duration) -> bool) -> (Duration, Duration) {
    let (mut own, mut taken, mut fastest) = (Duration::ZERO, Duration::ZERO, Duration::MAX);
    let mut last = Instant::now();
    while !is_done(own) {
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
    (own, taken)
}

fn settle() -> Duration {
    spin(|own| own >= SETTLING).1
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
            Ok(Figure::of(count, direct, deferred))
        })
    }

    /// One round of work that sleeps, divided by `count`. A thread of the lowest priority spins
    /// whenever the CPU would idle, and its time is left out.
    pub fn without_waits(&self, count: usize, run: impl FnOnce() -> Result<()>) -> Result<Figure> {
        settle();
        let (is_done, is_ready) = (AtomicBool::new(false), Barrier::new(2));
        self.profiler.iter().try_for_each(Profiler::start)?;
        let busy = thread::scope(|scope| {
            let spinner = scope.spawn(|| {
                // SAFETY: Zeros are the one priority that the policy has.
                let result = unsafe { sched_setscheduler(0, SCHED_IDLE, &std::mem::zeroed()) };
                is_ready.wait();
                Errno::result(result).map(|_| spin(|_| is_done.load(Ordering::Relaxed)).0)
            });
            is_ready.wait();
            let (start, outcome) = (Instant::now(), run());
            let elapsed = start.elapsed();
            is_done.store(true, Ordering::Relaxed);
            let idle = spinner.join().expect("the spinner does not panic")?;
            let ticks = self.background.mul_f64(idle.div_duration_f64(SETTLING));
            outcome.map(|()| elapsed.saturating_sub(idle + ticks))
        })?;
        self.profiler.iter().for_each(Profiler::leave_out_user_mode);
        let deferred = settle().saturating_sub(self.background);
        self.profiler.iter().try_for_each(Profiler::stop)?;
        Ok(Figure::of(count, busy, deferred))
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
