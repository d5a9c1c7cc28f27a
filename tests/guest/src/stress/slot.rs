// SPDX-License-Identifier: MIT OR Apache-2.0

//! What happens to the device in the hotplug slot, while the workers use its memory.

use super::canary::{Canary, map_bar};
use super::crew::AREAS;
use super::place::{AREA, half_for};
use super::scoreboard::Scoreboard;
use crate::races::holders::{Action, BLOCK, race};
use crate::support::pci::{Binding, DecodingOff, Removal, Withheld};
use crate::support::*;
use anyhow::Result;
use fastrand::Rng;
use peermem::{Control, Info, Reason, State};
use peermem_harness::device::HOTPLUG;
use peermem_harness::host;
use std::sync::atomic::Ordering::SeqCst;

pub struct Slot {
    /// Present while peermem owns the device.
    binding: Option<Binding>,
    /// Where the MRs on a device that was unplugged pointed.
    old_half: Option<Canary>,
    random: Rng,
}

fn bind() -> Result<Binding> {
    Binding::new(HOTPLUG, "peermem")
}

impl Slot {
    pub fn new(random: Rng) -> Self {
        Self {
            binding: None,
            old_half: None,
            random,
        }
    }

    pub fn is_owned(&self) -> bool {
        self.binding.is_some()
    }

    /// Ends the epoch by `event`, which must revoke a region that is being forked or moved.
    fn end_epoch<T: Send>(
        &mut self,
        reason: Reason,
        event: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        // The next epoch uses that half again.
        self.check_old_half()?;
        let (board, mut result) = (Scoreboard::get(), None);
        let memory = Memory::on(Kind::Bar, HOTPLUG, 0, 2 * BLOCK)?;
        let revoke = || {
            board.device_events_begun.fetch_add(1, SeqCst);
            result = Some(event()?);
            board.device_events_done.fetch_add(1, SeqCst);
            assert_revoked(memory.region(), reason)
        };
        let action = [Action::Fork, Action::Mremap][self.random.usize(..2)];
        let overlap = race(memory.region(), action, revoke, &mut self.random)?;
        board.count_overlap(action, overlap);
        Ok(result.expect("the event has succeeded"))
    }

    fn begin_epoch(&self) -> Result<()> {
        let board = Scoreboard::get();
        board.device_is_owned.store(self.is_owned(), SeqCst);
        board.device_recoveries.fetch_add(1, SeqCst);
        Ok(())
    }

    pub fn bind(&mut self) -> Result<()> {
        self.binding = Some(self.end_epoch(Reason::DriverBound, bind)?);
        self.begin_epoch()
    }

    /// Unbinds the driver and binds it again, or the other way round.
    pub fn rebind(&mut self) -> Result<()> {
        if let Some(binding) = self.binding.take() {
            self.end_epoch(Reason::DriverUnbound, || pci::unbind(HOTPLUG))?;
            drop(binding);
            self.binding = Some(bind()?);
        } else {
            let _binding = self.end_epoch(Reason::DriverBound, bind)?;
            pci::unbind(HOTPLUG)?;
        }
        self.begin_epoch()
    }

    /// The device must be owned, since only its driver hears of a reset.
    pub fn reset(&mut self) -> Result<()> {
        self.end_epoch(Reason::DeviceReset, || pci::write(HOTPLUG, "reset", "1"))?;
        self.begin_epoch()
    }

    /// `revoke --device`, and then `admit`.
    pub fn withhold(&mut self) -> Result<()> {
        drop(self.end_epoch(Reason::DeviceWithheld, || Withheld::new(HOTPLUG))?);
        self.begin_epoch()
    }

    /// Turns decoding off until that has been noticed, by a read if by nothing else.
    pub fn turn_off(&mut self) -> Result<()> {
        let (board, control) = (Scoreboard::get(), Control::open()?);
        let witness = Memory::on(Kind::Bar, HOTPLUG, 0, PAGE)?.region().clone();
        let is_left = |it: &Info| it.bar == Some(pci::bar(HOTPLUG)) && it.state != State::Revoked;
        let off = self.end_epoch(Reason::DeviceOff, || {
            board.decoding_changes.fetch_add(1, SeqCst);
            let off = DecodingOff::new(HOTPLUG)?;
            assert!(witness.read_at(0, &mut [0]).is_err());
            wait_until("all in the BAR is revoked", || {
                Ok(!control.regions()?.iter().any(is_left))
            })?;
            Ok(off)
        })?;
        drop(off);
        board.decoding_changes.fetch_add(1, SeqCst);
        self.begin_epoch()
    }

    fn take_away<T: Send>(&mut self, event: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match self.binding.take() {
            Some(_binding) => self.end_epoch(Reason::DriverUnbound, event),
            None => self.end_epoch(Reason::DeviceRemoved, event),
        }
    }

    /// Removes the device through sysfs, and has the kernel find it again.
    pub fn remove(&mut self) -> Result<()> {
        drop(self.take_away(|| Removal::new(HOTPLUG))?);
        pci::write(HOTPLUG, "enable", "1")?;
        self.begin_epoch()
    }

    /// Puts a new device in its place, in which nothing of the old one's traffic may arrive.
    pub fn replug(&mut self) -> Result<()> {
        self.take_away(|| host::unplug(HOTPLUG))?;
        host::plug(HOTPLUG)?;
        pci::write(HOTPLUG, "enable", "1")?;
        let (start, length) = (half_for(Scoreboard::get().epoch()), AREAS * AREA);
        let half = map_bar(HOTPLUG, start, length)?.read(0, length);
        assert_bytes(&half, &vec![0; length]);
        self.old_half = Some(Canary::place(HOTPLUG, start, length)?);
        self.begin_epoch()
    }

    pub fn check_old_half(&mut self) -> Result<()> {
        self.old_half.take().map_or(Ok(()), |canary| canary.check())
    }
}
