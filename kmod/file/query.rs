// SPDX-License-Identifier: GPL-2.0

//! Says what lies at an address, and whether `ibv_reg_mr` would take it.

use super::{describe, ioctl};
use crate::{
    address::UserAddr,
    extent::{Extent, Position},
    globals::Globals,
    memory::Memory,
    range,
    refusal::Outcome,
    region::RevocableMemory,
    rights::Rights,
    source::{
        adopt::{
            adoptions::Lookup,
            inspect::{check_no_gpu, inspect},
            making,
        },
        vma_part::{Content, VmaPart},
    },
    sys::mm::AddressSpace,
    uapi,
};
use zerocopy::FromZeros;

pub(super) fn answer(globals: &Globals, call: &mut uapi::peermem_query) -> Outcome {
    let pages = range::touched_pages(UserAddr::new(call.address), call.length)?;
    let space = AddressSpace::current()?;
    let area = VmaPart::first_in(&space.lock()?, pages);
    *call = uapi::peermem_query {
        header: call.header,
        address: call.address,
        length: call.length,
        ..FromZeros::new_zeroed()
    };
    cover(call, area.span);
    let writable = match &area.content {
        Content::Unmapped => Ok(false),
        Content::Host => {
            call.out_memory = uapi::PEERMEM_MEMORY_HOST;
            Ok(true)
        }
        Content::Region(region, _) => {
            let verdict = judge_region(call, region);
            call.out_memory = uapi::PEERMEM_MEMORY_REGION;
            verdict
        }
        Content::Foreign => judge_foreign(call, globals, &space, area.span),
    };
    let verdict = area.check_readable().and(writable);
    match verdict {
        // No cause means that the query itself failed, for want of memory or by a signal.
        Err(refusal) if refusal.code == uapi::PEERMEM_REFUSAL_NONE => return Err(refusal),
        Err(_) => {}
        Ok(writable) => call.out_rights = Rights::access(writable && area.writable).bits(),
    }
    ioctl::report(&mut call.header, verdict.map(|_| ()));
    Ok(())
}

fn cover(call: &mut uapi::peermem_query, span: Extent<UserAddr>) {
    call.out_length = span
        .end()
        .get()
        .saturating_sub(call.address)
        .min(call.length);
}

fn describe_memory(call: &mut uapi::peermem_query, memory: &Memory) {
    (call.out_bar, call.out_device_mode) = describe::device(memory);
    call.out_cache = describe::cache(memory);
    call.out_memory = match memory.bar() {
        Some(_) => uapi::PEERMEM_MEMORY_BAR,
        None => uapi::PEERMEM_MEMORY_DRIVER,
    };
}

/// Returns whether an MR could write.
fn judge_region(call: &mut uapi::peermem_query, region: &RevocableMemory) -> Outcome<bool> {
    describe_memory(call, &region.memory);
    call.out_id = region.id;
    region.check_usable()?;
    Ok(region.writable)
}

/// Returns whether an MR could write.
fn judge_foreign(
    call: &mut uapi::peermem_query,
    globals: &Globals,
    space: &AddressSpace,
    span: Extent<UserAddr>,
) -> Outcome<bool> {
    match globals.adoptions.lookup(space, span) {
        Lookup::Adopted(span, adopted, _) => {
            cover(call, span);
            judge_region(call, &adopted)
        }
        Lookup::Nobody(span) => {
            cover(call, span);
            call.out_memory = uapi::PEERMEM_MEMORY_DRIVER;
            check_no_gpu(&space.lock()?, span)?;
            let found = inspect(&space.lock()?, span, true)?;
            describe_memory(call, &found.memory);
            making::check_automatic(&globals.registry, &found.memory, span.start())?;
            Ok(found.writable)
        }
    }
}
