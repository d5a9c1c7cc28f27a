// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs two calls at once, with a head start that sweeps from one of them to the other.

use crate::support::*;
use anyhow::{Result, bail};
use peermem_verbs::Access;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{hint, thread};

const STEPS: u32 = 20;
/// How often a sweep that lacks an outcome is repeated, each time four times as wide.
const WIDENINGS: u32 = 4;

/// One step of a sweep: how long each of the two calls waits before it starts.
#[derive(Clone, Copy)]
pub struct Delays(Duration, Duration);

impl Delays {
    pub fn race<A, B: Send>(
        self,
        first: impl FnOnce() -> A,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let ready = AtomicUsize::new(0);
        let start_after = |delay| {
            ready.fetch_add(1, SeqCst);
            while ready.load(SeqCst) < 2 {
                thread::yield_now();
            }
            let start = Instant::now();
            while start.elapsed() < delay {
                hint::spin_loop();
            }
        };
        thread::scope(|scope| {
            let other = scope.spawn(|| {
                start_after(self.1);
                second()
            });
            start_after(self.0);
            (first(), other.join().expect("the second panicked"))
        })
    }
}

/// The longest head start that either call gets.
pub struct Sweep(Duration);

impl Sweep {
    /// Covers twice the time that one registration of `kind` takes on this machine.
    pub fn across_a_registration(nic: &Nic, kind: Kind, length: usize) -> Result<Self> {
        let mut quickest = Duration::MAX;
        for _ in 0..3 {
            let (memory, start) = (Memory::new(kind, length)?, Instant::now());
            let _mr = nic.register(&memory.map, Access::READ_WRITE)?;
            quickest = quickest.min(start.elapsed());
        }
        Ok(Self(2 * quickest))
    }

    pub fn steps(&self) -> impl Iterator<Item = Delays> {
        let delays = (0..STEPS).map(|step| self.0 * step / STEPS);
        delays.flat_map(|delay| [Delays(Duration::ZERO, delay), Delays(delay, Duration::ZERO)])
    }

    /// Runs `attempt` at each step, and fails unless each of `wanted` is among its outcomes.
    pub fn expect<Outcome: Ord + Debug>(
        mut self,
        wanted: [Outcome; 2],
        mut attempt: impl FnMut(Delays) -> Result<Outcome>,
    ) -> Result<()> {
        let mut seen = BTreeMap::<Outcome, u32>::new();
        for _ in 0..=WIDENINGS {
            for delays in self.steps() {
                *seen.entry(attempt(delays)?).or_default() += 1;
            }
            if wanted.iter().all(|outcome| seen.contains_key(outcome)) {
                println!("{seen:?}");
                return Ok(());
            }
            self.0 *= 4;
        }
        bail!("the race must end in each of {wanted:?}, but its outcomes were {seen:?}")
    }
}
