// SPDX-License-Identifier: MIT OR Apache-2.0

//! State that one thread feeds from a socket and others wait on, always with a deadline.

use anyhow::{Result, bail};
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Watched<T> {
    /// The state, and whether its socket has closed.
    state: Mutex<(T, bool)>,
    changed: Condvar,
}

impl<T> Watched<T> {
    /// Reads or changes the state.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        let result = access(&mut self.state.lock().unwrap().0);
        self.changed.notify_all();
        result
    }

    /// Says that nothing will change any more.
    pub fn close(&self) {
        self.state.lock().unwrap().1 = true;
        self.changed.notify_all();
    }

    /// Waits until `take` finds `what` it is looking for.
    pub fn wait<R>(
        &self,
        what: &str,
        patience: Duration,
        mut take: impl FnMut(&mut T) -> Option<R>,
    ) -> Result<R> {
        let start = Instant::now();
        let mut state = self.state.lock().unwrap();
        loop {
            if let Some(found) = take(&mut state.0) {
                return Ok(found);
            }
            if state.1 {
                bail!("the guest stopped before {what}");
            }
            let Some(left) = patience.checked_sub(start.elapsed()) else {
                bail!(
                    "the deadline of {} s passed before {what}",
                    patience.as_secs()
                );
            };
            state = self.changed.wait_timeout(state, left).unwrap().0;
        }
    }
}
