// SPDX-License-Identifier: MIT OR Apache-2.0

//! Transfers in loopback, one at a time, from the post to the last completion.

use crate::bench::{Bench, completion};
use crate::case::{KIB, Kind, Verb};
use crate::memory::{Mmap, fresh_bytes};
use crate::meter::Figure;
use anyhow::Result;
use peermem_verbs::{Loopback, MemoryRegion, Request};

const LENGTH: usize = 64 * KIB;
/// Each transfer of a round has a place of its own, so that every byte of each is checked.
const TRANSFERS: usize = 32;
const TOTAL: usize = TRANSFERS * LENGTH;

/// Moves bytes between the memory under test and host memory.
struct Link {
    pair: Loopback,
    verb: Verb,
    near: MemoryRegion,
    far: MemoryRegion,
    far_memory: Mmap,
}

impl Link {
    fn new(bench: &Bench, verb: Verb, memory: &Mmap) -> Result<Self> {
        let far_memory = Mmap::small_pages(TOTAL)?;
        Ok(Self {
            pair: bench.connect()?,
            verb,
            near: bench.register(memory)?,
            far: bench.register(&far_memory)?,
            far_memory,
        })
    }

    fn is_inbound(&self) -> bool {
        matches!(self.verb, Verb::Write | Verb::Receive)
    }

    fn transfer(&self, offset: usize) -> Result<()> {
        let (near, far) = (
            self.near.local(offset, LENGTH),
            self.far.local(offset, LENGTH),
        );
        let remote = self.near.remote(offset);
        let (request, receive) = match self.verb {
            Verb::Write => (
                Request::Write {
                    from: far,
                    to: remote,
                },
                None,
            ),
            Verb::Read => (
                Request::Read {
                    from: remote,
                    to: far,
                },
                None,
            ),
            Verb::Send => (Request::Send { from: near }, Some(far)),
            Verb::Receive => (Request::Send { from: far }, Some(near)),
        };
        let Loopback { initiator, target } = &self.pair;
        if let Some(into) = receive {
            target.post_receive(0, into)?;
        }
        initiator.post(0, request)?;
        completion(initiator.sends())?.ok()?;
        if receive.is_some() {
            completion(target.receives())?.ok()?;
        }
        Ok(())
    }

    /// Measures `step`, which must carry the bytes at an offset between `memory` and the far side.
    fn measure(
        &self,
        bench: &Bench,
        memory: &Mmap,
        step: impl Fn(usize) -> Result<()>,
    ) -> Result<Figure> {
        let (source, destination) = match self.is_inbound() {
            true => (&self.far_memory, memory),
            false => (memory, &self.far_memory),
        };
        let prepare = || {
            let bytes = fresh_bytes(TOTAL);
            source.set_bytes(&bytes);
            Ok(bytes)
        };
        let run = |_: &mut _| (0..TOTAL).step_by(LENGTH).try_for_each(&step);
        let check = |sent: Vec<u8>| destination.check_at(0, &sent);
        // Keeps first faults out of the figure.
        memory.touch();
        bench.meter.batch(TRANSFERS, prepare, run, check)
    }
}

pub fn direct(bench: &Bench, verb: Verb, kind: Kind) -> Result<Figure> {
    let memory = bench.map(kind, TOTAL)?;
    let link = Link::new(bench, verb, &memory)?;
    link.measure(bench, &memory, |offset| link.transfer(offset))
}

/// The way round without peermem. The bounce buffer is registered once, beforehand.
pub fn with_copy(bench: &Bench, verb: Verb, kind: Kind) -> Result<Figure> {
    let (memory, bounce) = (bench.map(kind, TOTAL)?, Mmap::small_pages(TOTAL)?);
    let link = Link::new(bench, verb, &bounce)?;
    link.measure(bench, &memory, |offset| {
        if !link.is_inbound() {
            bounce.copy_from(&memory, offset, LENGTH);
        }
        link.transfer(offset)?;
        if link.is_inbound() {
            memory.copy_from(&bounce, offset, LENGTH);
        }
        Ok(())
    })
}
