// SPDX-License-Identifier: MIT OR Apache-2.0

//! A few pages of one kind of memory, and the canary that takes their place when they are revoked.

use super::life::{Fate, Life};
use super::place::{MOST_PAGES, Place, Places};
use super::scoreboard::{Event, Scoreboard};
use crate::support::*;
use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use peermem::{
    Adopted, BarRange, Cause, Control, Options, Reason, Region, Revocation, Source, State,
};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

/// The successors of freed RAM that are tried before giving up on getting the same pages.
const SUCCESSORS: usize = 3;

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
    /// Whether it may be exported as pinned. Only its own process revokes such a region.
    pub may_be_pinned: bool,
    /// The status word does not show that a forced revocation has returned.
    forced: Fate,
    /// Where a region's RAM was.
    physical: Option<u64>,
    canaries: OnceLock<Vec<Mmap>>,
    place: Option<Place>,
}

fn create_ram(
    control: &Control,
    source: Source,
    length: usize,
    options: Options,
) -> Result<Region> {
    let region = match source {
        Source::Cma => control.create_cma(length as u64, options),
        _ => control.create_host(length as u64, options),
    };
    Ok(region?)
}

fn random_bytes(random: &mut Rng) -> Vec<u8> {
    pattern(random.u64(..), random.usize(1..=MOST_PAGES) * PAGE)
}

impl Part {
    fn new(backing: Backing, bytes: Vec<u8>, place: Option<Place>) -> Self {
        Self {
            backing,
            bytes,
            adoption: Fate::default(),
            may_be_pinned: false,
            forced: Fate::default(),
            physical: None,
            canaries: OnceLock::new(),
            place,
        }
    }

    /// `None` if an event has hit its device meanwhile.
    pub fn any_region(
        control: &Control,
        places: &Arc<Places>,
        random: &mut Rng,
    ) -> Result<Option<Self>> {
        let bytes = random_bytes(random);
        if random.bool() {
            let source = [Source::Cma, Source::Host][random.usize(..2)];
            let options = match (random.u8(..4), source) {
                (0, Source::Cma) => Options::default().align(16 * PAGE as u64),
                (1, _) => Options::default().numa_node(0).below(1 << 40),
                _ => Options::default(),
            };
            let region = create_ram(control, source, bytes.len(), options)?;
            let physical = region.info()?.physical;
            let mut part = Self::new(Backing::Region(region), bytes, None);
            part.physical = physical;
            part.may_be_pinned = random.bool();
            return Ok(Some(part));
        }
        let place = Place::take(places, || random.bool())?;
        let pages = (0..bytes.len() as u64).step_by(PAGE);
        let page = |at| BarRange::new(place.offset() + at, PAGE as u64);
        let mut ranges: Vec<_> = pages.map(page).collect();
        random.shuffle(&mut ranges);
        let bar = pci::bar(place.device);
        let region = place.make(|| Ok(control.create_bar(bar, &ranges, Options::default())?))?;
        Ok(region.map(|region| Self::new(Backing::Region(region), bytes, Some(place))))
    }

    /// Another driver's memory, for one mapping only. `None` as above.
    pub fn any_foreign(places: &Arc<Places>, random: &mut Rng) -> Result<Option<Self>> {
        match random.u8(..3) {
            0 => Self::any_heap_buffer(random).map(Some),
            _ => Self::any_mapped_bar(places, random),
        }
    }

    pub fn any_heap_buffer(random: &mut Rng) -> Result<Self> {
        let bytes = random_bytes(random);
        let backing = Backing::Heap(cma_heap(bytes.len())?.0, OnceLock::new());
        Ok(Self::new(backing, bytes, None))
    }

    pub fn any_mapped_bar(places: &Arc<Places>, random: &mut Rng) -> Result<Option<Self>> {
        let bytes = random_bytes(random);
        // sysfs may refuse to map a BAR that a driver has claimed.
        let is_borrowed = || !Scoreboard::get().device_is_owned.load(SeqCst);
        let place = Place::take(places, || random.bool() && is_borrowed())?;
        let file = place.make(|| place.open())?;
        Ok(file.map(|file| Self::new(Backing::Sysfs(file), bytes, Some(place))))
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
            Backing::Sysfs(file) => Some((file.as_fd(), self.place.as_ref()?.offset())),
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
            // SAFETY: no reference points into an `Mmap`.
            let adopted = unsafe { control.adopt_mapping(start, length, Options::default()) }?;
            ensure!(handle.set(adopted).is_ok(), "it was mapped twice");
        }
        Ok(())
    }

    pub fn device_life(&self) -> Life {
        self.place.as_ref().map_or(Life::Live, Place::life)
    }

    /// Of the MRs that cover it.
    pub fn life(&self) -> Life {
        let own = self.region().map_or(self.adoption.life(), region_life);
        own.max(self.forced.life()).max(self.device_life())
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

    /// Returns false if it has no handle to revoke, or is pinned.
    pub fn revoke(&self) -> Result<bool> {
        match &self.backing {
            Backing::Region(region) => match revoke(region) {
                Err(error) if self.may_be_pinned && is_pinned(&error) => return Ok(false),
                result => result?,
            },
            Backing::Heap(_, handle) => {
                let handle = handle.get().context("it is not adopted")?;
                self.adoption.end_by(|| Ok(handle.revoke()?))?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The caller holds a pinned export, so the revocation must stop short of its end.
    pub fn force_revoke(&self) -> Result<()> {
        let region = self.region().context("only a region is pinned")?;
        self.forced.end_by(|| force_revoke_pinned(region))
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
        let canaries = match (&self.backing, &self.place) {
            // It could land in the next epoch, which is the supervisor's to guard.
            (_, Some(place)) if place.epoch.is_some() => vec![],
            (_, Some(place)) => {
                board.count(Event::CanaryInRevokedBar);
                vec![Mmap::shared(place.open()?, place.offset(), length)?]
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
            let region = create_ram(control, source, length, Options::default())?;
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
            match status.reason {
                Reason::Requested => {}
                Reason::DriverBound
                | Reason::DriverUnbound
                | Reason::DeviceReset
                | Reason::DeviceRemoved
                | Reason::DeviceWithheld
                | Reason::DeviceOff
                | Reason::Sleep
                    if self.device_life() != Life::Live =>
                {
                    Scoreboard::get().count(Event::RegionEndedByItsDevice);
                }
                reason => panic!("a region was revoked for no cause: {reason:?}"),
            }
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

pub fn force_revoke_pinned(region: &Region) -> Result<()> {
    let (revocation, state) = (region.force_revoke()?, region.status().state);
    ensure!(
        matches!(revocation, Revocation::Pinned { dmabufs: 1.., .. }) && state == State::Revoking,
        "forcing a pinned region gave {revocation:?}, and left it {state:?}"
    );
    Ok(())
}

fn is_pinned(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref().and_then(peermem::Error::cause);
    matches!(cause, Some(Cause::Pinned | Cause::InTransfer))
}
