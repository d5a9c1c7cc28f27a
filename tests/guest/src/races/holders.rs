// SPDX-License-Identifier: MIT OR Apache-2.0

//! Forks or moves the mappings of a region while it is revoked, then checks every holder.
//!
//! `fork` and `mremap` carry page table entries from one table to another. An entry that is in
//! transit when the revocation passes would outlive it. Linux handles such entries a table at a
//! time, so the regions consist of several aligned blocks, each of which fills a table.

use crate::support::*;
use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use peermem::{Options, Region, State};
use peermem_harness::device::BAR;
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

pub const BLOCK: usize = HUGE_PAGE;
/// Half of [`BAR`]. It holds only a few blocks where pages are large.
const LONGEST: usize = BAR.size() as usize / 2;
/// A fork should spend much of its time on the region's entries, so the region is mapped over and
/// over until one of these limits is reached. Small entries reach the first, and huge ones the second.
const MOST_TABLE_BYTES: usize = 12 * PAGE;
const MOST_BLOCKS: usize = 2048;
/// A revocation that is slow to begin must not fill the machine with children.
const MOST_CHILDREN: usize = 3;

/// What the process does over and over until the region is revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Fork,
    Mremap,
}

/// How a revocation met the action, by the region's state before and after each call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overlap {
    /// It ran between two calls.
    Missed,
    /// A call was running for a part of it.
    Partial,
    /// It began and ended within one call.
    Whole,
}

impl Overlap {
    fn between(before: State, after: State) -> Self {
        match (before, after) {
            (State::Live, State::Revoked) => Self::Whole,
            (State::Revoked, _) | (_, State::Live) => Self::Missed,
            _ => Self::Partial,
        }
    }
}

/// A region of a size that suits `action`. One in a BAR lies in the upper half of [`BAR`].
pub fn region_of_blocks(kind: Kind, action: Action, random: &mut Rng) -> Result<Region> {
    let blocks = match (action, kind) {
        (Action::Mremap, _) => random.usize(2..=3),
        // A BAR needs no zeroing, so a long one is cheap.
        (Action::Fork, Kind::Bar) => random.usize(24..=32),
        (Action::Fork, _) => random.usize(4..=8),
    };
    let length = LONGEST.min(blocks * BLOCK);
    match kind {
        Kind::Bar => {
            let memory = Memory::on(kind, BAR, BAR.size() / 2, length)?;
            Ok(memory.region().clone())
        }
        _ => Memory::create(kind, length, Options::default()),
    }
}

fn page_table_bytes() -> Result<usize> {
    let status = read_text("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmPTE:"));
    let figure = line
        .context("no VmPTE in the status")?
        .trim_end_matches("kB");
    Ok(figure.trim().parse::<usize>()? * KIB)
}

fn map_and_touch(file: BorrowedFd, offset: usize, length: usize) -> Result<Mmap> {
    let map = Mmap::shared(file, offset as u64, length)?;
    for at in (0..length).step_by(BLOCK) {
        map.read(at, 1);
    }
    Ok(map)
}

fn mappings(
    file: BorrowedFd,
    length: usize,
    action: Action,
    random: &mut Rng,
) -> Result<Vec<Mmap>> {
    let whole = || map_and_touch(file, 0, length);
    if action == Action::Fork {
        let (limit, mut maps) = (page_table_bytes()? + MOST_TABLE_BYTES, Vec::new());
        while page_table_bytes()? < limit && maps.len() * length < MOST_BLOCKS * BLOCK {
            maps.push(whole()?);
        }
        return Ok(maps);
    }
    let blocks = (0..length).step_by(BLOCK);
    match random.u8(..3) {
        0 => Ok(vec![whole()?]),
        1 => blocks.map(|at| map_and_touch(file, at, BLOCK)).collect(),
        // mremap moves a full block as one entry or table, and anything less page by page.
        _ => blocks
            .map(|at| map_and_touch(file, at, BLOCK - PAGE))
            .collect(),
    }
}

/// Tries a random page of each block.
fn check_sigbus(maps: &[Mmap], random: &mut Rng) -> Result<()> {
    for map in maps {
        for block in (0..map.length()).step_by(BLOCK) {
            let at = random.usize(block..map.length().min(block + BLOCK));
            let signal = match random.bool() {
                true => map.load_signal(at),
                false => map.store_signal(at),
            };
            ensure!(
                signal == Some(Signal::SIGBUS),
                "a mapping outlived the revocation: its byte {at:#x} raised {signal:?}, not SIGBUS"
            );
        }
    }
    Ok(())
}

fn run_on(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu)?;
    Ok(sched_setaffinity(Pid::from_raw(0), &only)?)
}

/// From now on the calling thread takes its CPU as soon as it wakes, even from a system call.
fn preempt_others() -> Result<()> {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the call only reads the parameters.
    Errno::result(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &lowest) })?;
    Ok(())
}

/// A process's mappings of one region, and the children that have inherited them.
struct Holders {
    maps: Vec<Mmap>,
    children: VecDeque<Child>,
    random: Rng,
}

impl Holders {
    /// Makes one call, and says how much of a revocation of `region` happened during it.
    fn act(&mut self, action: Action, region: &Region) -> Result<Overlap> {
        if self.children.len() == MOST_CHILDREN {
            self.children.pop_front();
        }
        let (index, mut random) = (self.random.usize(..self.maps.len()), self.random.fork());
        let before = region.status().state;
        let after = match action {
            Action::Fork => {
                self.children.push_back(Child::spawn(|parent| {
                    parent.wait()?;
                    check_sigbus(&self.maps, &mut random)
                })?);
                region.status().state
            }
            Action::Mremap => {
                let moved = self.maps[index].relocate(self.maps[index].length())?;
                let after = region.status().state;
                self.maps[index] = moved;
                after
            }
        };
        Ok(Overlap::between(before, after))
    }

    fn check(mut self) -> Result<()> {
        for child in self.children {
            child.channel.notify()?;
            child.join().context("checking a child's mappings")?;
        }
        check_sigbus(&self.maps, &mut self.random)
    }
}

/// Maps `region`, and repeats `action` while another thread calls `revoke`. Once that has returned,
/// this process and its children must get SIGBUS in every block.
pub fn race(
    region: &Region,
    action: Action,
    revoke: impl FnOnce() -> Result<()> + Send,
    random: &mut Rng,
) -> Result<Overlap> {
    let dmabuf = random.bool().then(|| region.export()).transpose()?;
    let file = dmabuf.as_ref().map_or(region.as_fd(), AsFd::as_fd);
    let mut holders = Holders {
        maps: mappings(file, region.length() as usize, action, random)?,
        children: VecDeque::new(),
        random: random.fork(),
    };
    // On the same CPU the revocation stops a call at an arbitrary instruction. On the other CPU it
    // also meets the parts of the call that hold a spinlock.
    let shares_cpu = random.u8(..4) < if action == Action::Fork { 3 } else { 1 };
    let cpu = random.usize(..2);
    let revokers_cpu = if shares_cpu { cpu } else { 1 - cpu };
    let fraction = random.f64();
    let (start, started) = mpsc::channel();
    let overlap = thread::scope(|scope| {
        let revoker = scope.spawn(move || {
            run_on(revokers_cpu)?;
            preempt_others()?;
            thread::sleep(started.recv()?);
            revoke()
        });
        let holders = &mut holders;
        let actor = scope.spawn(move || {
            run_on(cpu)?;
            // The first call always finds the region live, and shows how long a call takes.
            let first = Instant::now();
            let mut overlap = holders.act(action, region)?;
            // If the revoker has failed already, joining it says why.
            let _ = start.send(first.elapsed().mul_f64(fraction));
            while region.status().state != State::Revoked && !revoker.is_finished() {
                overlap = overlap.max(holders.act(action, region)?);
            }
            revoker.join().expect("the revoker panicked")?;
            anyhow::Ok(overlap)
        });
        actor.join().expect("the actor panicked")
    })?;
    holders.check().map(|()| overlap)
}
