// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory that all processes of a run share: what has happened, and what is happening now.

use super::life::Life;
use anyhow::{Result, anyhow};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

macro_rules! events {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Event {
            $($name,)*
        }
        const EVENTS: &[Event] = &[$(Event::$name,)*];
    };
}

events! {
    Create,
    Mmap,
    Register,
    Traffic,
    Deregister,
    Revoke,
    Munmap,
    Mremap,
    Touch,
    Fork,
    PassFd,
    ReceiveFd,
    ImportDmaBuf,
    RegisterForDma,
    Dma,
    Sigkill,
    Replug,
    DeleteLink,
    Reload,
    // The rest are not operations. They show that the run is a test of something.
    MixedMr,
    MrOnAnAdoptedRange,
    UseThatRacedAnEnd,
    UseRefusedAfterAnEnd,
    CanaryInRevokedBar,
    CanaryInRevokedHeapBuffer,
    CanaryInFreedRam,
}

/// One stay of a device in the hotplug slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plugging(pub u64);

impl Plugging {
    pub fn life(self) -> Life {
        let board = Scoreboard::get();
        if board.unplugs_done.load(SeqCst) > self.0 {
            Life::Ended
        } else if board.unplugs_begun.load(SeqCst) > self.0 {
            Life::Ending
        } else {
            Life::Live
        }
    }
}

pub struct Scoreboard {
    counts: [AtomicU64; EVENTS.len()],
    pub unplugs_begun: AtomicU64,
    pub unplugs_done: AtomicU64,
    pub plugs_done: AtomicU64,
    pub link_is_going: AtomicBool,
    pub finished: AtomicBool,
}

static BOARD: OnceLock<&Scoreboard> = OnceLock::new();

impl Scoreboard {
    /// Call it once, before any fork.
    pub fn create() -> Result<&'static Self> {
        let length = size_of::<Self>().try_into()?;
        let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the mapping is new, zeroed and never unmapped, and the struct holds only atomics.
        let board = unsafe {
            let pages = mmap_anonymous(None, length, protection, MapFlags::MAP_SHARED)?;
            pages.cast().as_ref()
        };
        let first = BOARD.set(board);
        first.map_err(|_| anyhow!("there is a scoreboard already"))?;
        Ok(board)
    }

    pub fn get() -> &'static Self {
        BOARD.get().expect("it is created first")
    }

    pub fn count(&self, event: Event) {
        self.counts[event as usize].fetch_add(1, SeqCst);
    }

    fn totals(&self) -> impl Iterator<Item = (Event, u64)> {
        let total = |&event| (event, self.counts[event as usize].load(SeqCst));
        EVENTS.iter().map(total)
    }

    pub fn operations(&self) -> u64 {
        let operations = self.totals().filter(|(event, _)| *event <= Event::Reload);
        operations.map(|(_, total)| total).sum()
    }

    pub fn has_seen_everything(&self) -> bool {
        self.totals().all(|(_, total)| total > 0)
    }

    /// The device that was plugged in last. It may be gone already.
    pub fn plugging(&self) -> Plugging {
        Plugging(self.plugs_done.load(SeqCst))
    }

    /// Once the link is going, any verb may fail.
    pub fn link(&self) -> Life {
        match self.link_is_going.load(SeqCst) {
            true => Life::Ending,
            false => Life::Live,
        }
    }
}

impl fmt::Display for Scoreboard {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let line = |(event, total)| format!("{total:8} {event:?}");
        out.write_str(&self.totals().map(line).collect::<Vec<_>>().join("\n"))
    }
}
