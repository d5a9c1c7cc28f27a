// SPDX-License-Identifier: GPL-2.0

//! The two commands that make a dma-buf.

use super::ioctl::{check_reserved, hand_out};
use crate::{
    address::UserAddr,
    client::dmabuf::{export, Terms},
    extent::Position,
    globals::Globals,
    range::{self, PAGE_SIZE},
    refusal::{self, Outcome},
    region::Held,
    rights::Rights,
    source::adopt::exportable::{self, Exportable},
    sys::fs::file::NewFile,
    uapi,
};

pub(super) fn of_handle(
    held: &Held,
    rights: Rights,
    call: &mut uapi::peermem_export,
) -> Outcome<Option<NewFile>> {
    check_reserved(call.reserved)?;
    rights.require(Rights::READ)?;
    let pinned = call.header.flags & uapi::PEERMEM_EXPORT_PINNED != 0;
    if pinned && !rights.allows(Rights::PIN) {
        // Unless the owner agrees, a borrower must not be able to block its revocation. The refusal
        // names the wider right, which programs expect.
        rights.require(Rights::REVOKE)?;
    }
    let ring = call.header.flags & uapi::PEERMEM_EXPORT_RING != 0;
    let all = held.length << u8::from(ring);
    let past_end = refusal::PAST_REGION.of(call.offset).against(all);
    let length = match call.length {
        0 => all.checked_sub(call.offset).ok_or(past_end)?,
        length => length,
    };
    let terms = Terms {
        offsets: range::whole_pages(call.offset, length)?,
        ring,
        writable: rights.allows(Rights::WRITE),
        pinned,
    };
    hand_out(export(held.clone(), terms)?, &mut call.out_fd)
}

pub(super) fn of_address(
    globals: &Globals,
    call: &mut uapi::peermem_export_address,
) -> Outcome<Option<NewFile>> {
    let pages = range::touched_pages(UserAddr::new(call.address), call.length)?;
    let pinned = call.header.flags & uapi::PEERMEM_EXPORT_PINNED != 0;
    let (file, first_page, id, writable) =
        match exportable::find(&globals.registry, &globals.adoptions, pages, pinned)? {
            Exportable::DmaBuf(file, offset) => (file, offset, 0, true),
            Exportable::Held {
                held,
                offsets,
                writable,
            } => {
                let terms = Terms {
                    offsets,
                    ring: true,
                    writable,
                    pinned,
                };
                let id = held.id;
                (export(held, terms)?, 0, id, writable)
            }
        };
    call.out_offset = first_page | (call.address % PAGE_SIZE);
    call.out_id = id;
    call.out_rights = Rights::access(writable).bits();
    hand_out(file, &mut call.out_fd)
}
