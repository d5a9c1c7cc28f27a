// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory that all processes of a run share: what has happened, and what is happening now.

use super::life::Life;
use crate::races::holders::{Action, Overlap};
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
    ForceRevoke,
    ReadAndWrite,
    Munmap,
    Mremap,
    Touch,
    Fork,
    PassFd,
    ReceiveFd,
    ImportDmaBuf,
    RegisterDmaBuf,
    ExportMappedBar,
    Cut,
    RegisterForDma,
    Dma,
    Attach,
    Ring,
    Split,
    Record,
    OpenVector,
    RevokeOfBlocks,
    Sigkill,
    Bind,
    Rebind,
    Reset,
    Removal,
    Replug,
    Withhold,
    DecodingOff,
    Sleep,
    DeleteLink,
    Reload,
    // The rest are not operations. They show that the run is a test of something.
    RevokeDuringFork,
    RevokeDuringMremap,
    RegionEndedByItsDevice,
    MixedMr,
    MrOnAnAdoptedRange,
    WriteAfterACut,
    CardWriteAfterARevoke,
    DetachByAnother,
    VectorHungUp,
    UseThatRacedAnEnd,
    UseRefusedAfterAnEnd,
    CanaryInRevokedBar,
    CanaryInRevokedHeapBuffer,
    CanaryInFreedRam,
}

/// The time between two events that revoke the memory of the device in the hotplug slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn life(self) -> Life {
        let board = Scoreboard::get();
        if board.device_events_done.load(SeqCst) > self.0 {
            Life::Ended
        } else if board.device_events_begun.load(SeqCst) > self.0 {
            Life::Ending
        } else {
            Life::Live
        }
    }
}

pub struct Scoreboard {
    counts: [AtomicU64; EVENTS.len()],
    pub device_events_begun: AtomicU64,
    pub device_events_done: AtomicU64,
    pub device_recoveries: AtomicU64,
    /// It changes only between two epochs.
    pub device_is_owned: AtomicBool,
    /// Odd while the device in the hotplug slot does not decode.
    pub decoding_changes: AtomicU64,
    /// Gives each recording its place on the disk.
    pub recordings: AtomicU64,
    pub link_is_going: AtomicBool,
    pub sleep_is_coming: AtomicBool,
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

    pub fn count_overlap(&self, action: Action, overlap: Overlap) {
        match (action, overlap) {
            (_, Overlap::Missed) => {}
            (Action::Fork, _) => self.count(Event::RevokeDuringFork),
            (Action::Mremap, _) => self.count(Event::RevokeDuringMremap),
        }
    }

    pub fn total(&self, event: Event) -> u64 {
        self.counts[event as usize].load(SeqCst)
    }

    pub fn totals(&self) -> impl Iterator<Item = (Event, u64)> {
        EVENTS.iter().map(|&event| (event, self.total(event)))
    }

    pub fn operations(&self) -> u64 {
        let operations = self.totals().filter(|(event, _)| *event <= Event::Reload);
        operations.map(|(_, total)| total).sum()
    }

    /// The epoch that began last. It may be over already.
    pub fn epoch(&self) -> Epoch {
        Epoch(self.device_recoveries.load(SeqCst))
    }

    /// Once sleep is coming, any use of a BAR or a card may fail.
    pub fn wakefulness(&self) -> Life {
        match self.sleep_is_coming.load(SeqCst) {
            true => Life::Ending,
            false => Life::Live,
        }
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
