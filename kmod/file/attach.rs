// SPDX-License-Identifier: GPL-2.0

//! The commands for cards: giving one the addresses of a region, taking them back, and its interrupts.

use super::ioctl::{self, check_reserved, hand_out, Reply};
use crate::{
    client::{cards::CardRuns, interrupts::Interrupts},
    extent::Position,
    globals::Globals,
    refusal::{self, Outcome},
    region::Region,
    source::bar::Permit,
    sys::{
        fs::file::NewFile,
        pci,
        task::{self, Capability},
    },
    uapi,
};
use core::num::NonZeroU64;
use kernel::{prelude::*, sync::Arc};

fn card_address(device: uapi::peermem_bar) -> Outcome<pci::Address> {
    check_reserved(device.index)?;
    Ok(ioctl::address_of(device))
}

fn tell(runs: &CardRuns, call: &mut uapi::peermem_attach) -> Outcome {
    let first = UserPtr::from_addr(call.runs as usize);
    let mut next = first;
    for run in runs.runs.iter().take(call.capacity as usize) {
        let run = uapi::peermem_run {
            address: run.start().get(),
            length: run.length(),
        };
        ioctl::write(next, size_of_val(&run), &run).map_err(|_| ioctl::bad_pointer(first))?;
        next = next.wrapping_byte_add(size_of_val(&run));
    }
    (call.out_count, call.out_pins) = (runs.runs.len() as u32, runs.pins.into());
    Ok(())
}

pub(super) fn attach(
    globals: &Globals,
    wanted: (&Arc<Region>, bool),
    call: &mut uapi::peermem_attach,
    reply: &mut Reply<uapi::peermem_attach>,
) -> Outcome {
    let limit = match call.address_bits {
        0 => None,
        bits @ 12..=64 => NonZeroU64::new(u64::MAX >> u64::BITS.abs_diff(bits)),
        bits => return Err(refusal::UNKNOWN_VALUE.of(bits)),
    };
    let address = card_address(call.device)?;
    let permit = match Permit::for_caller() {
        Ok(permit) => permit,
        // This caller's memory is touched under no lock, since it could stall there.
        Err(refusal) => {
            let runs = globals.cards.runs(wanted.0, address, limit)?;
            return tell(&runs.ok_or(refusal)?, call);
        }
    };
    let card = pci::Device::find(address).ok_or(refusal::NO_DEVICE)?;
    let tell = |runs| {
        tell(&runs, call)?;
        Ok(reply.send(call)?)
    };
    let Globals {
        cards, registry, ..
    } = globals;
    cards.attach(permit, registry, wanted, &card, limit, tell)
}

/// An `id` of zero names no region.
pub(super) fn detach(globals: &Globals, id: u64, call: &uapi::peermem_detach) -> Outcome {
    task::require(Capability::RawIo)?;
    let has_stopped = call.header.flags & uapi::PEERMEM_DETACH_STOPPED != 0;
    let (card, id) = (card_address(call.device)?, (id != 0).then_some(id));
    globals
        .cards
        .detach(&globals.registry, card, id, has_stopped)
}

pub(super) fn open_vector(
    globals: &Globals,
    call: &mut uapi::peermem_open_vector,
) -> Outcome<Option<NewFile>> {
    check_reserved(call.reserved)?;
    let permit = Permit::for_caller()?;
    let card = pci::Device::find(card_address(call.device)?).ok_or(refusal::NO_DEVICE)?;
    let (registry, which) = (&globals.registry, (call.index, call.count));
    let file = Interrupts::open(&globals.interrupts, permit, registry, &card, which)?;
    hand_out(file, &mut call.out_fd)
}
