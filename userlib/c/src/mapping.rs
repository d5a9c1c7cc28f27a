// SPDX-License-Identifier: MIT OR Apache-2.0

//! Mappings, and CPU access to device memory.

use std::ffi::{c_int, c_void};
use std::slice;

use peermem::{Handle, Memory, io, sys};

use crate::boundary::{Result, export, export_destructor, give};
use crate::handle::{region, resolve_length};

fn sync(mapping: &Memory, offset: usize, length: usize, target: u32) -> Result<c_int> {
    let length = resolve_length(length, offset as u64, mapping.length() as u64);
    mapping.sync(offset, length, target)?;
    Ok(0)
}

export_destructor!(peermem_unmap(Memory));

export! {
    fn peermem_map(handle: &Handle, offset: u64, length: usize) -> *mut Memory {
        let length = resolve_length(length, offset, handle.length());
        give(Memory::clone(&*region(handle)?.map_range(offset, length)?))
    }

    fn peermem_map_ring(handle: &Handle) -> *mut Memory {
        give(Memory::clone(&*region(handle)?.map_ring()?))
    }

    fn peermem_sync_for_device(mapping: &Memory, offset: usize, length: usize) -> c_int {
        sync(mapping, offset, length, sys::PEERMEM_SYNC_FOR_DEVICE)
    }

    fn peermem_sync_for_cpu(mapping: &Memory, offset: usize, length: usize) -> c_int {
        sync(mapping, offset, length, sys::PEERMEM_SYNC_FOR_CPU)
    }

    fn peermem_mapping_address(mapping: &Memory) -> *mut c_void {
        Ok(mapping.as_ptr().cast())
    }

    fn peermem_mapping_length(mapping: &Memory) -> usize {
        Ok(mapping.length())
    }

    fn peermem_mapping_handle(mapping: &Memory) -> *const Handle {
        Ok(std::ptr::from_ref(mapping.handle()))
    }

    fn peermem_copy_to_device(device: *mut c_void, source: *const c_void, length: usize) {
        if length > 0 {
            // SAFETY: As for `memcpy`, the caller gives two separate ranges of `length` bytes.
            unsafe { io::copy_to_device(device.cast(), slice::from_raw_parts(source.cast(), length)) };
        }
        Ok(())
    }

    fn peermem_copy_from_device(target: *mut c_void, device: *const c_void, length: usize) {
        if length > 0 {
            // SAFETY: As for `memcpy`, the caller gives two separate ranges of `length` bytes.
            unsafe {
                io::copy_from_device(slice::from_raw_parts_mut(target.cast(), length), device.cast());
            }
        }
        Ok(())
    }

    fn peermem_fill_device(device: *mut c_void, byte: c_int, length: usize) {
        // SAFETY: As for `memset`, the caller gives a range of `length` bytes.
        unsafe { io::fill_device(device.cast(), length, byte as u8) };
        Ok(())
    }

    fn peermem_flush(device: *const c_void) {
        // SAFETY: The header asks for a byte of the device.
        unsafe { io::flush(device.cast()) };
        Ok(())
    }
}
