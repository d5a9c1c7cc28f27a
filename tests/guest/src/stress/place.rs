// SPDX-License-Identifier: MIT OR Apache-2.0

//! Shares out the two BARs that the workers use, so that no two parts overlap.

use super::life::{Life, judge};
use super::scoreboard::{Epoch, Scoreboard};
use crate::support::*;
use anyhow::{Context, Result};
use peermem_harness::device::{BAR, Device, HOTPLUG};
use std::collections::VecDeque;
use std::fs::File;
use std::sync::{Arc, Mutex};

pub const MOST_PAGES: usize = 4;
const PLACE: usize = MOST_PAGES * PAGE;
/// The bytes of a BAR that belong to one worker.
pub const AREA: usize = 128 * PLACE;

/// Epochs take turns with the halves of the hotplug BAR, so an old MR points at a canary.
pub fn half_for(epoch: Epoch) -> u64 {
    epoch.0 % 2 * HOTPLUG.size() / 2
}

/// The free places of a worker's area, the longest unused first.
pub struct Places(Mutex<VecDeque<u64>>);

impl Places {
    pub fn new(start: u64) -> Arc<Self> {
        let offsets = (start..start + AREA as u64).step_by(PLACE);
        Arc::new(Self(Mutex::new(offsets.collect())))
    }
}

/// A place in a BAR that no other part has.
pub struct Place {
    pub device: Device,
    /// `None` for the device that stays.
    pub epoch: Option<Epoch>,
    lease: u64,
    places: Arc<Places>,
}

impl Place {
    pub fn take(places: &Arc<Places>, may_hotplug: impl FnOnce() -> bool) -> Result<Self> {
        let epoch = Some(Scoreboard::get().epoch());
        let epoch = epoch.filter(|epoch| may_hotplug() && epoch.life() == Life::Live);
        let lease = places.0.lock().expect("unpoisoned").pop_front();
        Ok(Self {
            device: epoch.map_or(BAR, |_| HOTPLUG),
            epoch,
            lease: lease.context("the worker's area is full")?,
            places: Arc::clone(places),
        })
    }

    pub fn offset(&self) -> u64 {
        self.lease + self.epoch.map_or(0, half_for)
    }

    pub fn life(&self) -> Life {
        let own = self.epoch.map_or(Life::Live, Epoch::life);
        own.max(Scoreboard::get().wakefulness())
    }

    pub fn open(&self) -> Result<File> {
        pci::open(self.device, &format!("resource{}", pci::MEMORY_BAR))
    }

    /// Makes something in the place. It is dropped if it may belong to a later epoch.
    pub fn make<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        let made = judge(|| self.life().at_most_ending(), make)?;
        Ok(made.filter(|_| self.life() == Life::Live))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut free = self.places.0.lock().expect("unpoisoned");
        free.push_back(self.lease);
    }
}
