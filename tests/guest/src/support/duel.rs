// SPDX-License-Identifier: MIT OR Apache-2.0

//! Races two calls, and shifts their starts until they meet.

use anyhow::{Result, ensure};
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

const LEAST_WINS: u32 = 20;
const MOST_ROUNDS: u32 = 5000;
const STEP_MICROSECONDS: i64 = 20;

/// The start of one round.
pub struct Duel {
    /// How long the first call is held back, or if negative the second.
    handicap_microseconds: i64,
}

impl Duel {
    /// Repeats `round`, which says whether the first call won, until each has won often.
    pub fn repeat(rounds: u32, mut round: impl FnMut(&Self) -> Result<bool>) -> Result<()> {
        let mut duel = Self {
            handicap_microseconds: 0,
        };
        let (mut first, mut second) = (0, 0);
        while first + second < rounds || first.min(second) < LEAST_WINS {
            ensure!(first + second < MOST_ROUNDS, "wins: {first} to {second}");
            // One call can have a lead of many milliseconds, as an unbind has on the debug kernel.
            let step = STEP_MICROSECONDS.max(duel.handicap_microseconds.abs() / 16);
            if round(&duel)? {
                first += 1;
                duel.handicap_microseconds += step;
            } else {
                second += 1;
                duel.handicap_microseconds -= step;
            }
        }
        println!("wins: {first} to {second}");
        Ok(())
    }

    pub fn run<A: Send, B>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B,
    ) -> (A, B) {
        let ready = AtomicU8::new(0);
        // A sleep lasts a whole tick in a guest, so both spin.
        let start_after = |microseconds: i64| {
            ready.fetch_add(1, SeqCst);
            while ready.load(SeqCst) < 2 {
                thread::yield_now();
            }
            let start = Instant::now() + Duration::from_micros(microseconds.max(0) as u64);
            while Instant::now() < start {
                thread::yield_now();
            }
        };
        thread::scope(|scope| {
            let other = scope.spawn(|| {
                start_after(self.handicap_microseconds);
                first()
            });
            start_after(-self.handicap_microseconds);
            let ours = second();
            (other.join().expect("the first call panicked"), ours)
        })
    }
}
