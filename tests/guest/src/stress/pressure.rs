// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps the workers' cgroup at its limit, so that their allocations reclaim, and moves their pages.

use super::scoreboard::Scoreboard;
use crate::support::*;
use anyhow::{Result, ensure};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

const LIMIT: usize = 48 * MIB;
const CHUNK: usize = MIB;
const CHUNKS_BETWEEN_COMPACTIONS: usize = 128;

pub struct Pressure {
    hog: Child,
    pub cgroup: Cgroup,
}

/// Its pages may be those that a revocation has just freed, so they hold a canary too.
fn hog() -> Result<()> {
    let (map, canary) = (Mmap::anonymous(2 * LIMIT)?, pattern(0, CHUNK));
    for (round, at) in (0..map.length()).step_by(CHUNK).cycle().enumerate() {
        if Scoreboard::get().finished.load(SeqCst) {
            break;
        }
        map.write(at, &canary);
        if round * CHUNK >= LIMIT {
            thread::sleep(Duration::from_millis(500));
        }
        assert_bytes(&map.read(at, CHUNK), &canary);
        // The guest has no swap. This leaves the pages charged until they are reclaimed.
        map.advise(at, CHUNK, libc::MADV_FREE)?;
        if round % CHUNKS_BETWEEN_COMPACTIONS == LIMIT / CHUNK {
            write_text("/proc/sys/vm/compact_memory", "1")?;
        }
    }
    Ok(())
}

impl Pressure {
    pub fn start() -> Result<Self> {
        let cgroup = Cgroup::new()?;
        cgroup.limit(LIMIT)?;
        let hog = Child::spawn(|_| cgroup.join().and_then(|()| hog()))?;
        Ok(Self { hog, cgroup })
    }

    pub fn check(&self) -> Result<()> {
        self.hog.check_running()
    }

    /// Returns the number of pages that were reclaimed.
    pub fn finish(self) -> Result<usize> {
        self.hog.join()?;
        let reclaimed = self.cgroup.reclaimed_pages()?;
        ensure!(reclaimed > 0, "there was no memory pressure");
        Ok(reclaimed)
    }
}
