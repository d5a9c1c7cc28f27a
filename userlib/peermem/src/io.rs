// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies that are safe on device memory at any alignment.
//!
//! `memcpy` and `memset` may use unaligned, overlapping or cache-line instructions, which fault on
//! uncached memory or reach a device twice. These touch each device byte once, in ascending order,
//! with naturally aligned accesses of 1, 2, 4 or 8 bytes.

use std::sync::atomic::{Ordering, fence};

use crate::arch;

const WORD: usize = size_of::<u64>();

/// Calls `access(offset, width)` for each of the widest aligned accesses that cover a range.
#[inline(always)]
fn for_each_access(address: usize, length: usize, mut access: impl FnMut(usize, usize)) {
    let mut offset = 0;
    while offset < length {
        let aligned = 1 << ((address + offset) | WORD).trailing_zeros();
        let fitting = 1 << (length - offset).ilog2();
        let width = usize::min(aligned, fitting);
        if width == WORD {
            // A constant width lets the compiler make this a plain word loop.
            while length - offset >= WORD {
                access(offset, WORD);
                offset += WORD;
            }
        } else {
            access(offset, width);
            offset += width;
        }
    }
}

/// Moves 1, 2, 4 or 8 bytes with `$read` and `$write`.
macro_rules! transfer {
    ($width:expr, $from:ident.$read:ident, $to:ident.$write:ident) => {
        match $width {
            1 => $to.$write($from.$read()),
            2 => $to.cast::<u16>().$write($from.cast::<u16>().$read()),
            4 => $to.cast::<u32>().$write($from.cast::<u32>().$read()),
            _ => $to.cast::<u64>().$write($from.cast::<u64>().$read()),
        }
    };
}

/// Copies `bytes` to device memory.
///
/// # Safety
///
/// `device` must be mapped writable for `bytes.len()` bytes, and no reference may point there.
pub unsafe fn copy_to_device(device: *mut u8, bytes: &[u8]) {
    for_each_access(device.addr(), bytes.len(), |offset, width| {
        let (from, to) = (
            bytes.as_ptr().wrapping_add(offset),
            device.wrapping_add(offset),
        );
        // SAFETY: The access is within both ranges, and aligned on the device's side.
        unsafe { transfer!(width, from.read_unaligned, to.write_volatile) }
    });
}

/// Fills `buffer` from device memory.
///
/// # Safety
///
/// `device` must be mapped for `buffer.len()` bytes, apart from `buffer`.
pub unsafe fn copy_from_device(buffer: &mut [u8], device: *const u8) {
    for_each_access(device.addr(), buffer.len(), |offset, width| {
        let (from, to) = (
            device.wrapping_add(offset),
            buffer.as_mut_ptr().wrapping_add(offset),
        );
        // SAFETY: The access is within both ranges, and aligned on the device's side.
        unsafe { transfer!(width, from.read_volatile, to.write_unaligned) }
    });
}

/// Sets `length` bytes of device memory to `byte`.
///
/// # Safety
///
/// `device` must be mapped writable for `length` bytes, and no reference may point there.
pub unsafe fn fill_device(device: *mut u8, length: usize, byte: u8) {
    let pattern = [byte; WORD];
    for_each_access(device.addr(), length, |offset, width| {
        let (from, to) = (pattern.as_ptr(), device.wrapping_add(offset));
        // SAFETY: The access is within `pattern` and the range, and aligned on the device's side.
        unsafe { transfer!(width, from.read_unaligned, to.write_volatile) }
    });
}

/// Pushes this thread's earlier writes out to a device.
///
/// It drains the CPU's write-combining buffers, then reads the byte at `device`: on PCIe a read
/// does not pass earlier writes. Pick a byte that can be read without side effects.
///
/// # Safety
///
/// `device` must be mapped.
pub unsafe fn flush(device: *const u8) {
    arch::drain_writes();
    // SAFETY: The caller promises that the byte is mapped.
    unsafe { device.read_volatile() };
    fence(Ordering::SeqCst);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accesses_are_aligned_and_cover_each_byte_once() {
        for (address, length) in (0..16).flat_map(|address| (0..40).map(move |n| (address, n))) {
            let (mut next, mut narrow) = (0, 0);
            for_each_access(address, length, |offset, width| {
                assert_eq!(offset, next);
                assert!([1, 2, 4, 8].contains(&width) && (address + offset) % width == 0);
                next += width;
                narrow += usize::from(width < WORD);
            });
            assert_eq!(next, length);
            assert!(narrow <= 6);
        }
    }
}
