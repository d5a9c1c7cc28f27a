// SPDX-License-Identifier: MIT OR Apache-2.0

//! The operations that need only a region's handle.

use super::Thread;
use crate::edu::Importer;
use crate::stress::life::{Life, judge};
use crate::stress::part;
use crate::stress::scoreboard::Scoreboard;
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno;
use peermem::{Direction, Region, Rights};
use peermem_harness::device::{DISK_SIZE, HOTPLUG, NVME};
use peermem_harness::host;
use peermem_verbs::Remote;
use std::sync::atomic::Ordering::SeqCst;

/// Tells an empty or full socket from a failure.
fn unless_it_would_block<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.downcast_ref() == Some(&Errno::EAGAIN) => Ok(None),
        result => result.map(Some),
    }
}

/// A device's event revokes before it takes effect. Only decoding goes off unannounced.
fn unless_revoked(result: peermem::Result<()>) -> Result<()> {
    if let Err(error) = &result {
        let board = Scoreboard::get();
        let is_off = error.errno() == libc::EHOSTDOWN && board.decoding_changes.load(SeqCst) > 0;
        assert!(error.errno() == libc::EKEYREVOKED || is_off, "{error}");
    }
    Ok(result?)
}

impl Thread {
    pub(super) fn pass_fd(&mut self) -> Result<Option<()>> {
        let part = or_nothing!(self.worker.regions.pick(&mut self.random));
        let region = part.region().context("the pool holds regions")?;
        let lent = region.lend(match part.may_be_pinned {
            true => Rights::READ,
            false => Rights::READ | Rights::REVOKE,
        })?;
        unless_it_would_block(self.worker.exchange.sender.send_fd(lent))
    }

    /// Reads a region that some worker made, who may be dead by now, and may revoke it.
    pub(super) fn receive_fd(&mut self) -> Result<Option<()>> {
        let received = unless_it_would_block(self.worker.exchange.receiver.receive_fd())?;
        let region = Region::from_fd(or_nothing!(received))?;
        let board = Scoreboard::get();
        let (epoch, bar) = (board.epoch(), region.info()?.bar);
        let life = || {
            let is_hotplug = bar == Some(pci::bar(HOTPLUG));
            let device = is_hotplug.then(|| epoch.life().at_most_ending());
            let others = board.link().max(device.unwrap_or(Life::Live));
            part::region_life(&region).max(others)
        };
        judge(life, || {
            let mapping = region.map()?;
            let mr = mapping.register(&self.nic.domain, peermem::Access::REMOTE_READ)?;
            let (address, key) = (mr.address(), mr.rkey());
            Ok(self.nic.read(Remote { address, key }, PAGE)?)
        })?;
        if self.random.bool() && region.rights().contains(Rights::REVOKE) {
            part::revoke(&region)?;
        }
        Ok(Some(()))
    }

    /// Writes a random range through the handle, and reads it back.
    pub(super) fn read_and_write(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        let (part, worker) = (&view.pieces[index].part, &self.worker);
        let region = or_nothing!(part.region());
        let (first, last) = (self.random.usize(..PAGE / 2), self.random.usize(..PAGE / 2));
        let (bytes, at) = (&part.bytes[first..part.bytes.len() - last], first as u64);
        let mut found = vec![0; bytes.len()];
        let write = || unless_revoked(region.write_at(at, bytes));
        worker.transfer(&view, || part.life(), write)?;
        let read = || unless_revoked(region.read_at(at, &mut found));
        if worker.transfer(&view, || part.life(), read)?.is_some() {
            assert_bytes(&found, bytes);
        }
        Ok(Some(()))
    }

    /// Saves a region's first page, and loads it again.
    pub(super) fn record(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        let (part, worker) = (&view.pieces[index].part, &self.worker);
        let region = or_nothing!(part.region().filter(|_| part.may_be_pinned));
        let disk = open_direct(&worker.disk.path)?;
        let position = Scoreboard::get().recordings.fetch_add(PAGE as u64, SeqCst) % DISK_SIZE;
        let write = || unless_revoked(region.write_at(0, &part.bytes[..PAGE]));
        or_nothing!(worker.transfer(&view, || part.life(), write)?);
        for direction in [Direction::Save, Direction::Load] {
            let transfer = || Ok(region.direct_io(direction, 0, PAGE, &disk, position)?);
            let count = or_nothing!(worker.transfer(&view, || part.life(), transfer)?);
            assert_eq!(count, PAGE);
            assert_bytes(&host::read(NVME, position, PAGE)?, &part.bytes[..PAGE]);
        }
        Ok(Some(()))
    }

    /// Revokes a region under a pinned export, whose importer goes on writing.
    pub(super) fn force_revoke(&mut self) -> Result<Option<()>> {
        let (view, index) = or_nothing!(self.victim());
        let (part, worker) = (&view.pieces[index].part, &self.worker);
        let region = or_nothing!(part.region().filter(|_| part.may_be_pinned));
        let dmabuf = or_nothing!(judge(|| part.life(), || Ok(region.export_pinned()?))?);
        let import = || worker.edu.import(Importer::Pinned, &dmabuf, 0, PAGE);
        let mr = self.random.bool().then(|| judge(|| part.life(), import));
        let mr = mr.transpose()?.flatten();
        part.force_revoke()?;
        worker.check_holders(part)?;
        // If the pages had been freed, they would now hold the canaries.
        if let Some(mr) = mr {
            mr.write(0, &part.bytes[..256])?;
            worker.guard(part);
        }
        judge(|| Life::Ended, import)?;
        drop(dmabuf);
        // A child that another thread has forked holds the dma-buf for a moment more.
        wait_until("the revocation ends", || {
            Ok(part::region_life(region) == Life::Ended)
        })
        .map(Some)
    }
}
