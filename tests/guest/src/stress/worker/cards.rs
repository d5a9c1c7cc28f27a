// SPDX-License-Identifier: MIT OR Apache-2.0

//! The operations of someone who streams from a card: attaching, and using a ring.

use super::Thread;
use crate::stress::life::{Life, judge};
use crate::stress::scoreboard::{Event, Scoreboard};
use crate::support::*;
use anyhow::{Context, Result, ensure};
use peermem::{Access, Cause, Hold, Request, Route};
use peermem_harness::device::{E1000E, EDU, HOTPLUG};
use std::sync::Arc;

impl Thread {
    /// The second card does no DMA, but is unbound, reset and removed at any moment.
    pub(super) fn attach(&mut self) -> Result<Option<()>> {
        let worker = Arc::clone(&self.worker);
        let _alone = or_nothing!(worker.attaching.try_lock().ok());
        let part = or_nothing!(worker.regions.pick(&mut self.random));
        let region = part.region().context("the pool holds regions")?;
        if self.random.bool() {
            let card = pci::bar(HOTPLUG).device;
            if let Err(error) = region
                .attach(card, Some(64))
                .and_then(|_| region.detach(card))
            {
                let is_gone = [
                    Cause::CardUnbound,
                    Cause::NoDevice,
                    Cause::NotAttached,
                    Cause::DeviceWithheld,
                    Cause::Asleep,
                ]
                .map(Some);
                ensure!(
                    is_gone.contains(&error.cause()) || part.life() != Life::Live,
                    error
                );
            }
            return Ok(Some(()));
        }

        let card = pci::bar(EDU).device;
        let life = || part.life().max(Scoreboard::get().wakefulness());
        let attachment = or_nothing!(judge(life, || Ok(region.attach(card, None)?))?);
        ensure!(
            worker
                .control
                .holders(region.id())?
                .iter()
                .any(|it| it.hold == Hold::Card)
        );
        if self.random.bool() {
            part.revoke()?;
        }
        worker.guard(&part);
        if part.life() == Life::Ended {
            worker.edu.poke(attachment.runs[0].address)?;
            Scoreboard::get().count(Event::CardWriteAfterARevoke);
        }
        worker.guard(&part);
        if self.random.u8(..4) != 0 {
            return Ok(Some(region.detach(card)?));
        }
        in_child(|| Ok(region.detach(card)?))?;
        ensure!(region.info()?.held_back == 1);
        worker.edu.poke(attachment.runs[0].address)?;
        worker.control.detach_stopped(Some(region.id()), card)?;
        Scoreboard::get().count(Event::DetachByAnother);
        Ok(Some(()))
    }

    /// Workers open and close the vectors of one card, while they reset and unbind it.
    pub(super) fn open_vector(&mut self) -> Result<Option<()>> {
        if pci::driver(E1000E).is_none() {
            // Another worker may be quicker.
            let _ = write_text("/sys/bus/pci/drivers/peermem/bind", E1000E.bdf);
        }
        let (card, index) = (pci::bar(E1000E).device, self.random.u32(..3));
        let is_bad_luck = [Cause::NotTaken, Cause::VectorTaken, Cause::Asleep].map(Some);
        let vector = match self.worker.control.open_vector(card, index, 3) {
            Err(error) if is_bad_luck.contains(&error.cause()) => return Ok(None),
            vector => vector?,
        };
        let ended = match self.random.u8(..4) {
            0 => pci::write(E1000E, "reset", "1"),
            1 => pci::unbind(E1000E),
            _ => return Ok(Some(())),
        };
        if ended.is_ok() {
            let errno = vector.wait(Some(PATIENCE)).err().map(|it| it.errno());
            ensure!(
                errno == Some(libc::EKEYREVOKED),
                "the vector did not hang up"
            );
            Scoreboard::get().count(Event::VectorHungUp);
        }
        Ok(Some(()))
    }

    pub(super) fn ring(&mut self) -> Result<Option<()>> {
        let part = or_nothing!(self.worker.regions.pick(&mut self.random));
        let region = part.region().context("the pool holds regions")?;
        let ring = or_nothing!(judge(|| part.life(), || Ok(region.map_ring()?))?);
        let (head, length) = (self.random.usize(..part.bytes.len()), part.bytes.len());
        let route = [Route::Peer, Route::DmaBuf][self.random.usize(..2)];
        let request = Request::new(Access::READ_WRITE)
            .range(head, length)
            .route(route);
        let life = || part.life().max(Scoreboard::get().link());
        let mr = or_nothing!(judge(life, || Ok(
            ring.register(&self.nic.domain, request)?
        ))?);
        let turned = [&part.bytes[head..], &part.bytes[..head]].concat();
        self.worker.guard(&part);
        or_nothing!(judge(life, || Ok(self.nic.write(remote(&mr), &turned)?))?);
        judge(|| part.life(), || Ok(ring.sync_for_cpu(head, length)?))?;
        if let Some(read) = judge(life, || Ok(self.nic.read(remote(&mr), length)?))? {
            assert_bytes(&read, &turned);
        }
        self.worker.guard(&part);
        Ok(Some(()))
    }
}
