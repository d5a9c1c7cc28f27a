// SPDX-License-Identifier: MIT OR Apache-2.0

//! Carries commands and their replies. Each has 16 bytes in a slot, and the rest in a chain of mailboxes.

use crate::layout::{Field, Fields, field, ifc, size};
use crate::{bus, record};

pub const LOG_SLOTS: u32 = 5;
pub const LOG_SLOT_SIZE: u32 = 6;

const INPUT: Field = field!(cmd_queue_entry.command_input_inline_data);
const OUTPUT: Field = field!(cmd_queue_entry.command_output_inline_data);
const INPUT_CHAIN: Field = Field::bytes(
    field!(cmd_queue_entry.input_mailbox_pointer_63_32)
        .span()
        .start,
    8,
);
const OUTPUT_CHAIN: Field = Field::bytes(
    field!(cmd_queue_entry.output_mailbox_pointer_63_32)
        .span()
        .start,
    8,
);
const NEXT_MAILBOX: Field = Field::bytes(field!(cmd_if_box.next_pointer_63_32).span().start, 8);
const IN_SLOT: usize = INPUT.span().end - INPUT.span().start;
const IN_MAILBOX: usize = field!(cmd_if_box.mailbox_data).span().end;
const LENGTHS: std::ops::RangeInclusive<usize> = 8..=64 << 20;
const OVER_PCI: u32 = 7;

/// Why a command never reached the firmware.
#[derive(Clone, Copy, Debug)]
enum Undelivered {
    Token = 0x2,
    BlockNumber = 0x3,
    InputLength = 0x7,
    OutputLength = 0x8,
    Descriptor = 0x10,
}

/// Follows the chain of a message of `length` bytes. Returns the address and the bytes of each mailbox.
fn chain(slot: &[u8], start: Field, length: usize) -> Result<Vec<(u64, Vec<u8>)>, Undelivered> {
    let (mut address, mut mailboxes) = (slot.long(start), Vec::new());
    for number in 0..length.saturating_sub(IN_SLOT).div_ceil(IN_MAILBOX) {
        let mut mailbox = vec![0; size::<ifc::cmd_if_box>()];
        bus::read(address, &mut mailbox);
        if mailbox.long(field!(cmd_if_box.block_number)) != number as u64 {
            return Err(Undelivered::BlockNumber);
        }
        if mailbox.word(field!(cmd_if_box.token)) != slot.word(field!(cmd_queue_entry.token)) {
            return Err(Undelivered::Token);
        }
        let next = mailbox.long(NEXT_MAILBOX);
        mailboxes.push((address, mailbox));
        address = next;
    }
    Ok(mailboxes)
}

fn deliver(
    slot: &mut [u8],
    execute: impl FnOnce(&[u8], usize) -> Vec<u8>,
) -> Result<(), Undelivered> {
    let length = slot.long(field!(cmd_queue_entry.input_length)) as usize;
    let room = slot.long(field!(cmd_queue_entry.output_length)) as usize;
    if slot.word(field!(cmd_queue_entry.type_)) != OVER_PCI {
        return Err(Undelivered::Descriptor);
    } else if !LENGTHS.contains(&length) {
        return Err(Undelivered::InputLength);
    } else if !LENGTHS.contains(&room) {
        return Err(Undelivered::OutputLength);
    }
    let (length, room) = (length.max(IN_SLOT), room.max(IN_SLOT));
    let mut input = slot[INPUT.span()].to_vec();
    for (_, mailbox) in chain(slot, INPUT_CHAIN, length)? {
        input.extend(&mailbox[..IN_MAILBOX]);
    }
    let mailboxes = chain(slot, OUTPUT_CHAIN, room)?;

    let mut output = execute(&input[..length], room);
    output.resize(room, 0);
    slot[OUTPUT.span()].copy_from_slice(&output[..IN_SLOT]);
    for ((address, _), data) in mailboxes.iter().zip(output[IN_SLOT..].chunks(IN_MAILBOX)) {
        bus::write(*address, data);
    }
    Ok(())
}

/// Serves a slot of the queue at `base`. `execute` gets 16 bytes at least, and the room for its reply.
pub fn serve(base: u64, number: u32, execute: impl FnOnce(&[u8], usize) -> Vec<u8>) {
    let (address, mut slot) = (base + u64::from(number << LOG_SLOT_SIZE), [0; 64]);
    bus::read(address, &mut slot);
    if !slot.flag(field!(cmd_queue_entry.ownership)) {
        return record::log(format_args!(
            "the doorbell rang for the empty slot {number}"
        ));
    }
    let failure = deliver(&mut slot, execute).err();
    if let Some(failure) = failure {
        record::log(format_args!("a command was not delivered: {failure:?}"));
    }
    slot.put(
        field!(cmd_queue_entry.status),
        failure.map_or(0, |failure| failure as u8),
    );
    slot.put(field!(cmd_queue_entry.ownership), false);
    bus::publish(address, &slot);
}
