// SPDX-License-Identifier: MIT OR Apache-2.0

//! A few pages of one kind of memory, and the canary that takes their place when they are revoked.

use super::life::{Fate, Life, judge};
use super::scoreboard::{Event, Plugging, Scoreboard};
use crate::support::*;
use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use peermem::{Adopted, BarRange, Control, Options, Reason, Region, Source, State};
use peermem_harness::device::{BAR, Device, HOTPLUG};
use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock};

const MOST_PAGES: usize = 4;
const WINDOW: usize = MOST_PAGES * PAGE;
/// The bytes of a BAR that belong to one worker.
pub const AREA: usize = 128 * WINDOW;
/// The successors of freed RAM that are tried before giving up on getting the same pages.
const SUCCESSORS: usize = 3;

/// Devices take turns with the halves of the hotplug BAR, so an old MR points at a canary.
pub fn half_for(plugging: Plugging) -> u64 {
    plugging.0 % 2 * HOTPLUG.size() / 2
}

/// The free windows of a worker's area, the longest unused first.
pub struct Windows(Mutex<VecDeque<u64>>);

impl Windows {
    pub fn new(start: u64) -> Arc<Self> {
        let offsets = (start..start + AREA as u64).step_by(WINDOW);
        Arc::new(Self(Mutex::new(offsets.collect())))
    }
}

/// A place in a BAR that no other part has.
struct Window {
    device: Device,
    /// `None` for the device that stays.
    plugging: Option<Plugging>,
    lease: u64,
    windows: Arc<Windows>,
}

impl Window {
    fn take(windows: &Arc<Windows>, random: &mut Rng) -> Result<Self> {
        let plugging = Some(Scoreboard::get().plugging());
        let plugging = plugging.filter(|it| random.u8(..4) == 0 && it.life() == Life::Live);
        let lease = windows.0.lock().expect("unpoisoned").pop_front();
        Ok(Self {
            device: plugging.map_or(BAR, |_| HOTPLUG),
            plugging,
            lease: lease.context("the worker's area is full")?,
            windows: Arc::clone(windows),
        })
    }

    fn offset(&self) -> u64 {
        self.lease + self.plugging.map_or(0, half_for)
    }

    fn life(&self) -> Life {
        self.plugging.map_or(Life::Live, Plugging::life)
    }

    fn open(&self) -> Result<File> {
        pci::open(self.device, &format!("resource{}", pci::MEMORY_BAR))
    }

    /// Makes something in the window. It is dropped if its device may be a later one.
    fn make<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let made = judge(|| self.life().at_most_ending(), make)?;
        Ok(made.filter(|_| self.life() == Life::Live))
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let mut free = self.windows.0.lock().expect("unpoisoned");
        free.push_back(self.lease);
    }
}

enum Backing {
    Region(Region),
    /// A BAR that `ibv_reg_mr` adopts.
    Sysfs(File),
    /// A heap buffer. It is adopted by ioctl, and `adopt_ram` is off, so only once.
    Heap(File, OnceLock<Adopted>),
    Anonymous,
}

pub struct Part {
    backing: Backing,
    /// All that is ever written to it, so that writers cannot disturb each other's checks.
    pub bytes: Vec<u8>,
    /// Of an adopted range. A region has its status word, which other processes change too.
    pub adoption: Fate,
    /// Where a region's RAM was.
    physical: Option<u64>,
    canaries: OnceLock<Vec<Mmap>>,
    window: Option<Window>,
}

fn create_ram(control: &Control, source: Source, length: usize) -> Result<Region> {
    let region = match source {
        Source::Cma => control.create_cma(length as u64, Options::default()),
        _ => control.create_host(length as u64, Options::default()),
    };
    Ok(region?)
}

fn random_bytes(random: &mut Rng) -> Vec<u8> {
    pattern(random.u64(..), random.usize(1..=MOST_PAGES) * PAGE)
}

impl Part {
    fn new(backing: Backing, bytes: Vec<u8>, window: Option<Window>) -> Self {
        Self {
            backing,
            bytes,
            adoption: Fate::default(),
            physical: None,
            canaries: OnceLock::new(),
            window,
        }
    }

    /// `None` if its device was unplugged meanwhile.
    pub fn any_region(
        control: &Control,
        windows: &Arc<Windows>,
        random: &mut Rng,
    ) -> Result<Option<Self>> {
        let bytes = random_bytes(random);
        if random.bool() {
            let source = [Source::Cma, Source::Host][random.usize(..2)];
            let region = create_ram(control, source, bytes.len())?;
            let physical = region.info()?.physical;
            let mut part = Self::new(Backing::Region(region), bytes, None);
            part.physical = physical;
            return Ok(Some(part));
        }
        let window = Window::take(windows, random)?;
        let pages = (0..bytes.len() as u64).step_by(PAGE);
        let page = |at| BarRange::new(window.offset() + at, PAGE as u64);
        let mut ranges: Vec<_> = pages.map(page).collect();
        random.shuffle(&mut ranges);
        let bar = pci::bar(window.device);
        let region = window.make(|| Ok(control.create_bar(bar, &ranges, Options::default())?))?;
        Ok(region.map(|region| Self::new(Backing::Region(region), bytes, Some(window))))
    }

    /// Another driver's memory, for one mapping only. `None` as above.
    pub fn any_foreign(windows: &Arc<Windows>, random: &mut Rng) -> Result<Option<Self>> {
        let bytes = random_bytes(random);
        if random.u8(..3) == 0 {
            let backing = Backing::Heap(cma_heap(bytes.len())?.0, OnceLock::new());
            return Ok(Some(Self::new(backing, bytes, None)));
        }
        let window = Window::take(windows, random)?;
        let file = window.make(|| window.open())?;
        Ok(file.map(|file| Self::new(Backing::Sysfs(file), bytes, Some(window))))
    }

    pub fn anonymous(random: &mut Rng) -> Self {
        Self::new(Backing::Anonymous, random_bytes(random), None)
    }

    pub fn region(&self) -> Option<&Region> {
        match &self.backing {
            Backing::Region(region) => Some(region),
            _ => None,
        }
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.backing, Backing::Sysfs(_) | Backing::Heap(..))
    }

    /// What maps it, and from which offset.
    fn file(&self) -> Option<(BorrowedFd, u64)> {
        match &self.backing {
            Backing::Region(region) => Some((region.as_fd(), 0)),
            Backing::Sysfs(file) => Some((file.as_fd(), self.window.as_ref()?.offset())),
            Backing::Heap(file, _) => Some((file.as_fd(), 0)),
            Backing::Anonymous => None,
        }
    }

    pub fn map_into(&self, map: &Mmap, at: usize, control: &Control) -> Result<()> {
        let length = self.bytes.len();
        match self.file() {
            Some((file, offset)) => map.overlay(at, file, offset, length)?,
            None => map.overlay_anonymous(at, length)?,
        }
        if let Backing::Heap(_, handle) = &self.backing {
            let start = map.as_ptr().wrapping_add(at);
            let adopted = control.adopt(start, length, Options::default())?;
            ensure!(handle.set(adopted).is_ok(), "it was mapped twice");
        }
        Ok(())
    }

    pub fn device_life(&self) -> Life {
        self.window.as_ref().map_or(Life::Live, Window::life)
    }

    /// Of the MRs that cover it.
    pub fn life(&self) -> Life {
        let own = self.region().map_or(self.adoption.life(), region_life);
        own.max(self.device_life())
    }

    /// Of a new mapping or MR. A sysfs mapping outlives its device, and then shows the next one.
    pub fn life_for_new_uses(&self) -> Life {
        match self.backing {
            Backing::Sysfs(_) => self
                .adoption
                .life()
                .max(self.device_life().at_most_ending()),
            _ => self.life(),
        }
    }

    /// Returns whether it has a handle to revoke.
    pub fn revoke(&self) -> Result<bool> {
        match &self.backing {
            Backing::Region(region) => revoke(region)?,
            Backing::Heap(_, handle) => {
                let handle = handle.get().context("it is not adopted")?;
                self.adoption.end_by(|| Ok(handle.revoke()?))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Puts canaries in place if it has just ended, and checks them if they were there.
    pub fn guard(&self, control: &Control) {
        if self.life() == Life::Ended {
            // A failure is as fatal as a dead canary.
            let place = || self.place_canaries(control).expect("placing canaries");
            self.canaries.get_or_init(place);
            self.check_canaries();
        }
    }

    fn canary(&self) -> Vec<u8> {
        self.bytes.iter().map(|byte| !byte).collect()
    }

    fn place_canaries(&self, control: &Control) -> Result<Vec<Mmap>> {
        let (board, length) = (Scoreboard::get(), self.bytes.len());
        let canaries = match (&self.backing, &self.window) {
            // It could land in the next device, which is the supervisor's to guard.
            (_, Some(window)) if window.plugging.is_some() => vec![],
            (_, Some(window)) => {
                board.count(Event::CanaryInRevokedBar);
                vec![Mmap::shared(window.open()?, window.offset(), length)?]
            }
            (Backing::Heap(file, _), _) => {
                board.count(Event::CanaryInRevokedHeapBuffer);
                vec![Mmap::shared(file, 0, length)?]
            }
            (Backing::Region(region), _) => self.successors(control, region.source())?,
            _ => vec![],
        };
        let canary = self.canary();
        canaries.iter().for_each(|map| map.write(0, &canary));
        Ok(canaries)
    }

    /// The pages are free, so all that can be done is to become their next owner.
    fn successors(&self, control: &Control, source: Source) -> Result<Vec<Mmap>> {
        let (length, mut maps) = (self.bytes.len(), Vec::new());
        let old = self.physical.context("root sees physical addresses")?;
        while maps.len() < SUCCESSORS {
            let region = create_ram(control, source, length)?;
            let map = Mmap::shared(&region, 0, length)?;
            assert_bytes(&map.read(0, length), &vec![0; length]);
            maps.push(map);
            let distance = region.info()?.physical.map(|new| new.abs_diff(old));
            if distance.is_some_and(|distance| distance < length as u64) {
                Scoreboard::get().count(Event::CanaryInFreedRam);
                break;
            }
        }
        Ok(maps)
    }

    fn check_canaries(&self) {
        for map in self.canaries.get().into_iter().flatten() {
            assert_bytes(&map.read(0, map.length()), &self.canary());
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.check_canaries();
        // The status word is trusted above, so a revocation that nobody caused must show here.
        let status = self.region().map(|region| region.status());
        if let Some(status) = status.filter(|status| status.state != State::Live) {
            let unplugged = self.device_life() != Life::Live;
            let reason = status.reason;
            assert!(
                reason == Reason::Requested || unplugged && reason == Reason::DeviceRemoved,
                "a region was revoked for no cause: {reason:?}"
            );
        }
    }
}

pub fn region_life(region: &Region) -> Life {
    match region.status().state {
        State::Live => Life::Live,
        State::Revoked => Life::Ended,
        _ => Life::Ending,
    }
}

pub fn revoke(region: &Region) -> Result<()> {
    region.revoke()?;
    let life = region_life(region);
    ensure!(life == Life::Ended, "a revoke returned with it {life:?}");
    Ok(())
}
