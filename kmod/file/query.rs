// SPDX-License-Identifier: GPL-2.0

//! Says what lies at an address, and whether `ibv_reg_mr` would take it.

use super::{describe, ioctl};
use crate::{
    extent::Extent,
    memory::{self, Memory},
    refusal::Outcome,
    region::Region,
    rights::Rights,
    source::{
        adopt::{self, Lookup},
        area::{Area, Content},
        inspect::inspect,
    },
    sys::mm::AddressSpace,
    uapi, Shared,
};
use zerocopy::FromZeros;

pub(super) fn answer(shared: &Shared, call: &mut uapi::peermem_query) -> Outcome {
    let pages = memory::touched_pages(call.address, call.length)?;
    let space = AddressSpace::current()?;
    let area = Area::first_in(&space.lock()?, pages);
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
        Content::Region(held, _) => {
            let verdict = judge_region(call, held);
            call.out_memory = uapi::PEERMEM_MEMORY_REGION;
            verdict
        }
        Content::Foreign => judge_foreign(call, shared, &space, area.span),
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

fn cover(call: &mut uapi::peermem_query, span: Extent) {
    call.out_length = span.end().saturating_sub(call.address).min(call.length);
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
fn judge_region(call: &mut uapi::peermem_query, region: &Region) -> Outcome<bool> {
    describe_memory(call, &region.memory);
    call.out_id = region.id;
    region.check_live()?;
    region.memory.check_still_there()?;
    Ok(region.writable)
}

/// Returns whether an MR could write.
fn judge_foreign(
    call: &mut uapi::peermem_query,
    shared: &Shared,
    space: &AddressSpace,
    span: Extent,
) -> Outcome<bool> {
    match shared.adoptions.lookup(space, span) {
        Lookup::Adopted(span, held, _) => {
            cover(call, span);
            judge_region(call, &held)
        }
        Lookup::Nobody(span) => {
            cover(call, span);
            call.out_memory = uapi::PEERMEM_MEMORY_DRIVER;
            let found = inspect(space, span, true)?;
            describe_memory(call, &found.memory);
            adopt::check_automatic(&found.memory, span.start())?;
            Ok(found.writable)
        }
    }
}
