// SPDX-License-Identifier: GPL-2.0

//! The commands that give a card the addresses of a region, and take them back.

use super::ioctl::{self, check_reserved};
use crate::{
    cards::{Cards, Grant},
    extent::Position,
    refusal::{self, Outcome},
    region::Region,
    source::bar::Permit,
    sys::{
        pci,
        task::{self, Capability},
    },
    uapi,
};
use core::num::NonZeroU64;
use kernel::{prelude::*, sync::Arc};

fn find_card(device: uapi::peermem_bar) -> Outcome<pci::Device> {
    check_reserved(device.index)?;
    pci::Device::find(ioctl::address_of(device)).ok_or(refusal::NO_DEVICE)
}

fn tell(grant: &Grant, call: &mut uapi::peermem_attach) -> Outcome {
    let first = UserPtr::from_addr(call.runs as usize);
    let mut next = first;
    for run in grant.runs.iter().take(call.capacity as usize) {
        let run = uapi::peermem_run {
            address: run.start().get(),
            length: run.length(),
        };
        ioctl::write(next, size_of_val(&run), &run).map_err(|_| ioctl::bad_pointer(first))?;
        next = next.wrapping_byte_add(size_of_val(&run));
    }
    (call.out_count, call.out_pins) = (grant.runs.len() as u32, grant.pins.into());
    Ok(())
}

pub(super) fn attach(
    cards: &Cards,
    (region, writable): (&Arc<Region>, bool),
    call: &mut uapi::peermem_attach,
) -> Outcome {
    let limit = match call.address_bits {
        0 => None,
        bits @ 12..=64 => NonZeroU64::new(u64::MAX >> u64::BITS.abs_diff(bits)),
        bits => return Err(refusal::UNKNOWN_VALUE.of(bits)),
    };
    let permit = Permit::for_caller()?;
    let card = find_card(call.device)?;
    let tell = |grant| tell(&grant, call);
    cards.attach(permit, (region, writable), &card, limit, tell)
}

pub(super) fn detach(cards: &Cards, id: u64, device: uapi::peermem_bar) -> Outcome {
    task::require(Capability::RawIo)?;
    cards.detach(&find_card(device)?, id)
}
