// SPDX-License-Identifier: MIT OR Apache-2.0

//! What an operation may return while another thread ends what it uses.

use super::scoreboard::{Event, Scoreboard};
use anyhow::{Result, bail};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Whatever needs several things is as far gone as the worst of them: take the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Life {
    /// A use must succeed.
    Live,
    /// A use may go either way.
    Ending,
    /// A use must fail.
    Ended,
}

impl Life {
    /// For something whose end can spoil a use, but need not.
    pub fn at_most_ending(self) -> Self {
        self.min(Self::Ending)
    }
}

/// The [`Life`] of something that a call ends.
#[derive(Default)]
pub struct Fate {
    called: AtomicBool,
    returned: AtomicBool,
}

impl Fate {
    pub fn life(&self) -> Life {
        match (self.returned.load(SeqCst), self.called.load(SeqCst)) {
            (true, _) => Life::Ended,
            (false, true) => Life::Ending,
            (false, false) => Life::Live,
        }
    }

    pub fn end_by(&self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        self.called.store(true, SeqCst);
        call()?;
        self.returned.store(true, SeqCst);
        Ok(())
    }
}

/// Runs `attempt`, and fails if its result does not fit `life`. A fitting failure gives `None`.
pub fn judge<T>(life: impl Fn() -> Life, attempt: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    let decoding = || Scoreboard::get().decoding_changes.load(SeqCst);
    let (first, before, result) = (decoding(), life(), attempt());
    let (was_off, after) = (first % 2 == 1 || first != decoding(), life());
    if before != Life::Ended && after != Life::Live {
        Scoreboard::get().count(Event::UseThatRacedAnEnd);
    }
    match result {
        Ok(_) if before == Life::Ended => bail!("it succeeded after the end"),
        Err(error) if after == Life::Live => Err(error.context("it failed though all was live")),
        Err(_) if before == Life::Ended => {
            Scoreboard::get().count(Event::UseRefusedAfterAnEnd);
            Ok(None)
        }
        // Until somebody notices, a device that is off drops writes and reads as anything.
        Ok(_) if was_off && after != Life::Live => Ok(None),
        result => Ok(result.ok()),
    }
}
