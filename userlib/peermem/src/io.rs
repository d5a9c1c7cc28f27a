// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies that are safe on device memory at any alignment.
//!
//! `memcpy` and `memset` may use unaligned, overlapping or cache-line instructions, which fault on
//! uncached memory or reach a device twice. These touch each device byte once, in ascending order,
//! with naturally aligned accesses. The functions here make them of 1, 2, 4 or 8 bytes.

use std::sync::atomic::{Ordering, fence};

use crate::CacheMode;
use crate::arch::{self, Vector};

const WORD: usize = size_of::<u64>();
const VECTOR: usize = size_of::<Vector>();
/// How many of the widest accesses a turn of the inner loop makes.
const UNROLLED: usize = 16;

/// Calls `access(offset, width)` for each of the widest aligned accesses that cover a range.
#[inline(always)]
fn for_each_access<const WIDEST: usize>(
    address: usize,
    length: usize,
    mut access: impl FnMut(usize, usize),
) {
    let mut offset = 0;
    while offset < length {
        let aligned = 1 << ((address + offset) | WIDEST).trailing_zeros();
        let fitting = 1 << (length - offset).ilog2();
        let width = usize::min(aligned, fitting);
        if width == WIDEST {
            // A constant width lets the compiler make plain moves of these, and a constant count
            // spares most of the loop's own instructions.
            while length - offset >= UNROLLED * WIDEST {
                for index in 0..UNROLLED {
                    access(offset + index * WIDEST, WIDEST);
                }
                offset += UNROLLED * WIDEST;
            }
            while length - offset >= WIDEST {
                access(offset, WIDEST);
                offset += WIDEST;
            }
        } else {
            access(offset, width);
            offset += width;
        }
    }
}

/// Moves a power of two of bytes, up to a vector, with `$read` and `$write`.
macro_rules! transfer {
    ($width:expr, $from:ident.$read:ident, $to:ident.$write:ident) => {
        match $width {
            1 => $to.$write($from.$read()),
            2 => $to.cast::<u16>().$write($from.cast::<u16>().$read()),
            4 => $to.cast::<u32>().$write($from.cast::<u32>().$read()),
            8 => $to.cast::<u64>().$write($from.cast::<u64>().$read()),
            16 => $to.cast::<u128>().$write($from.cast::<u128>().$read()),
            _ => $to.cast::<Vector>().$write($from.cast::<Vector>().$read()),
        }
    };
}

/// The widest access that a copy may make.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Widest {
    Word,
    Vector,
}

impl Widest {
    /// An uncached BAR may hold registers. In the other modes the CPU merges accesses anyway.
    pub(crate) fn under(cache: CacheMode) -> Self {
        match cache {
            CacheMode::WriteCombined | CacheMode::WriteBack => Self::Vector,
            _ => Self::Word,
        }
    }

    #[inline(always)]
    fn for_each(self, address: usize, length: usize, access: impl FnMut(usize, usize)) {
        match self {
            Self::Word => for_each_access::<WORD>(address, length, access),
            Self::Vector => arch::with_vectors(
                #[inline(always)]
                || for_each_access::<VECTOR>(address, length, access),
            ),
        }
    }

    /// # Safety
    ///
    /// As for [`copy_to_device`].
    pub(crate) unsafe fn write(self, device: *mut u8, bytes: &[u8]) {
        let source = bytes.as_ptr();
        self.for_each(
            device.addr(),
            bytes.len(),
            #[inline(always)]
            move |offset, width| {
                let (from, to) = (source.wrapping_add(offset), device.wrapping_add(offset));
                // SAFETY: The access is within both ranges, and aligned on the device's side.
                unsafe { transfer!(width, from.read_unaligned, to.write_volatile) }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`copy_from_device`].
    pub(crate) unsafe fn read(self, buffer: &mut [u8], device: *const u8) {
        let target = buffer.as_mut_ptr();
        self.for_each(
            device.addr(),
            buffer.len(),
            #[inline(always)]
            move |offset, width| {
                let (from, to) = (device.wrapping_add(offset), target.wrapping_add(offset));
                // SAFETY: The access is within both ranges, and aligned on the device's side.
                unsafe { transfer!(width, from.read_volatile, to.write_unaligned) }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`fill_device`].
    pub(crate) unsafe fn fill(self, device: *mut u8, length: usize, byte: u8) {
        let pattern = [byte; VECTOR];
        self.for_each(
            device.addr(),
            length,
            #[inline(always)]
            move |offset, width| {
                let (from, to) = (pattern.as_ptr(), device.wrapping_add(offset));
                // SAFETY: The access is within `pattern` and the range, and aligned on the device's side.
                unsafe { transfer!(width, from.read_unaligned, to.write_volatile) }
            },
        );
    }
}

/// Copies `bytes` to device memory.
///
/// # Safety
///
/// `device` must be mapped writable for `bytes.len()` bytes, and no reference may point there.
pub unsafe fn copy_to_device(device: *mut u8, bytes: &[u8]) {
    // SAFETY: By the caller's promise.
    unsafe { Widest::Word.write(device, bytes) }
}

/// Fills `buffer` from device memory.
///
/// # Safety
///
/// `device` must be mapped for `buffer.len()` bytes, apart from `buffer`.
pub unsafe fn copy_from_device(buffer: &mut [u8], device: *const u8) {
    // SAFETY: By the caller's promise.
    unsafe { Widest::Word.read(buffer, device) }
}

/// Sets `length` bytes of device memory to `byte`.
///
/// # Safety
///
/// `device` must be mapped writable for `length` bytes, and no reference may point there.
pub unsafe fn fill_device(device: *mut u8, length: usize, byte: u8) {
    // SAFETY: By the caller's promise.
    unsafe { Widest::Word.fill(device, length, byte) }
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
        for (widest, most) in [(Widest::Word, WORD), (Widest::Vector, VECTOR)] {
            for (address, length) in (0..2 * most)
                .flat_map(|address| (0..3 * UNROLLED * most).map(move |n| (address, n)))
            {
                let (mut next, mut narrow) = (0, 0);
                widest.for_each(address, length, |offset, width| {
                    assert_eq!(offset, next);
                    assert!(width.is_power_of_two() && width <= most);
                    assert_eq!((address + offset) % width, 0);
                    next += width;
                    narrow += u32::from(width < most);
                });
                assert_eq!(next, length);
                assert!(narrow <= 2 * most.ilog2());
            }
        }
    }

    #[test]
    fn only_a_mode_that_merges_accesses_gets_wide_ones() {
        assert!(matches!(Widest::under(CacheMode::Uncached), Widest::Word));
        assert!(matches!(Widest::under(CacheMode::Default), Widest::Word));
        assert!(matches!(
            Widest::under(CacheMode::WriteCombined),
            Widest::Vector
        ));
    }
}
