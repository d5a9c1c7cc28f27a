// SPDX-License-Identifier: MIT OR Apache-2.0

//! The control device.

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::slice;

use peermem::{
    Bar, BarRange, Bytes, CacheMode, Control, Handle, Memory, Options, Region, Source, sys,
};

use crate::boundary::{Result, check_flags, export, export_destructor, fill, give};

pub(crate) fn is_read_only(flags: u32) -> Result<bool> {
    check_flags(flags, sys::PEERMEM_CREATE_READ_ONLY)?;
    Ok(flags != 0)
}

fn options(flags: u32) -> Result<Options> {
    let choices = [
        (
            sys::PEERMEM_CREATE_READ_ONLY,
            Options::read_only as fn(_) -> _,
        ),
        (sys::PEERMEM_CREATE_WILL_SYNC, Options::will_sync),
    ];
    check_flags(flags, choices.iter().map(|(flag, _)| flag).sum())?;
    let chosen = choices.iter().filter(|(flag, _)| flags & flag != 0);
    Ok(chosen.fold(Options::default(), |options, (_, choose)| choose(options)))
}

pub(crate) fn give_region(region: Region) -> Result<*mut Handle> {
    give(Handle::clone(&region))
}

export_destructor!(peermem_control_close(Control));

export! {
    fn peermem_control_open() -> *mut Control {
        give(Control::open()?)
    }

    fn peermem_bar_region(
        control: &Control, bar: &sys::peermem_bar, ranges: *const sys::peermem_range, count: usize,
        flags: u32, cache: u32
    ) -> *mut Handle {
        let ranges = crate::boundary::non_null(ranges.cast_mut(), "ranges")?;
        // SAFETY: The header asks for `count` ranges.
        let ranges = unsafe { slice::from_raw_parts(ranges, count) };
        let ranges: Vec<_> = ranges.iter().map(|raw| BarRange::new(raw.offset, raw.length)).collect();
        let options = options(flags)?.cache(CacheMode::from_raw(cache));
        give_region(control.create_bar(Bar::from_raw(*bar), &ranges, options)?)
    }

    fn peermem_physical_region(
        control: &Control, address: u64, length: u64, flags: u32, cache: u32
    ) -> *mut Handle {
        let options = options(flags)?.cache(CacheMode::from_raw(cache));
        give_region(control.create_physical(address, length, options)?)
    }

    fn peermem_cma_region(control: &Control, length: u64, flags: u32) -> *mut Handle {
        give_region(control.create_cma(length, options(flags)?)?)
    }

    fn peermem_host_region(control: &Control, length: u64, flags: u32) -> *mut Handle {
        give_region(control.create_host(length, options(flags)?)?)
    }

    fn peermem_ram_region(
        control: &Control, source: u32, length: u64, flags: u32, cache: u32,
        placement: *const sys::peermem_placement
    ) -> *mut Handle {
        let request = sys::peermem_create_ram {
            header: sys::peermem_header { flags, ..Default::default() },
            length,
            source,
            cache,
            // SAFETY: The header asks for NULL or a valid struct.
            placement: unsafe { placement.as_ref() }.copied().unwrap_or_default(),
            ..Default::default()
        };
        let operation = format!("make a {} region of {}", Source::from_raw(source), Bytes(length));
        let answer = sys::call(control, sys::PEERMEM_CREATE_RAM, request, &operation)?;
        // SAFETY: The call has just made the descriptor.
        give(Handle::from_fd(unsafe { OwnedFd::from_raw_fd(answer.out_fd) })?)
    }

    fn peermem_adopt_range(
        control: &Control, address: *const c_void, length: usize, flags: u32
    ) -> *mut Memory {
        // SAFETY: The memory is C's, and the header asks that it stay mapped under a receive.
        let adopted = unsafe { control.adopt_mapping(address.cast(), length, options(flags)?) }?;
        give(adopted.memory().clone())
    }

    fn peermem_module_info(
        control: &Control, module: *mut sys::peermem_get_module, size: usize
    ) -> c_int {
        let operation = "read the module's counters";
        let answer = sys::call(control, sys::PEERMEM_GET_MODULE, Default::default(), operation)?;
        // SAFETY: The header asks for a struct of that size.
        unsafe { fill(module, size, answer) }
    }

    fn peermem_query_range(
        control: &Control, address: *const c_void, length: usize, query: *mut sys::peermem_query,
        size: usize
    ) -> c_int {
        let (address, length) = (address.addr() as u64, length as u64);
        let question = sys::peermem_query { address, length, ..Default::default() };
        let answer = sys::call(control, sys::PEERMEM_QUERY, question, "query the range")?;
        // SAFETY: The header asks for a struct of that size.
        unsafe { fill(query, size, answer) }
    }

    fn peermem_next_region(
        control: &Control, after_id: u64, info: *mut sys::peermem_info, size: usize
    ) -> c_int {
        let question = sys::peermem_info { after_id, ..Default::default() };
        let answer = sys::call(control, sys::PEERMEM_NEXT_REGION, question, "find the next region")?;
        // SAFETY: The header asks for a struct of that size.
        unsafe { fill(info, size, answer) }
    }

    fn peermem_next_holder(
        control: &Control, id: u64, after_key: u64, holder: *mut sys::peermem_holder, size: usize
    ) -> c_int {
        let question = sys::peermem_holder { id, after_key, ..Default::default() };
        let answer = sys::call(control, sys::PEERMEM_NEXT_HOLDER, question, "find the next holder")?;
        // SAFETY: The header asks for a struct of that size.
        unsafe { fill(holder, size, answer) }
    }

    fn peermem_next_event(
        control: &Control, log: u32, after_sequence: u64, flags: u32,
        event: *mut sys::peermem_event, size: usize
    ) -> c_int {
        let header = sys::peermem_header { flags, ..Default::default() };
        let question = sys::peermem_event { header, log, after_sequence, ..Default::default() };
        let answer = sys::call(control, sys::PEERMEM_NEXT_EVENT, question, "read the next event")?;
        // SAFETY: The header asks for a struct of that size.
        unsafe { fill(event, size, answer) }
    }
}
