// SPDX-License-Identifier: MIT OR Apache-2.0

//! Fields of the big-endian structures that the card shares with its driver.

use std::ops::Range;

/// The kernel's `mlx5_ifc.h`, in whose structures a byte stands for a bit.
#[allow(
    warnings,
    unsafe_op_in_unsafe_fn,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
pub mod ifc {
    include!(concat!(env!("OUT_DIR"), "/ifc.rs"));
}

/// A run of bits, counted from the highest of the first byte.
#[derive(Clone, Copy)]
pub struct Field {
    start: usize,
    width: usize,
}

impl Field {
    pub const fn bits(start: usize, width: usize) -> Self {
        Self { start, width }
    }

    /// For the entries of queues, which `mlx5_ifc.h` does not describe.
    pub const fn bytes(start: usize, length: usize) -> Self {
        Self::bits(8 * start, 8 * length)
    }

    pub const fn of_member<Whole, Member>(start: usize, _: fn(&Whole) -> &Member) -> Self {
        Self::bits(start, size_of::<Member>())
    }

    /// The bytes that it touches.
    pub const fn span(self) -> Range<usize> {
        self.start / 8..(self.start + self.width).div_ceil(8)
    }

    fn shift(self) -> usize {
        8 * self.span().end - self.start - self.width
    }

    fn mask(self) -> u128 {
        ((1 << self.width) - 1) << self.shift()
    }
}

/// The [`Field`] of a member of one of [`ifc`]'s structures, as in `field!(qpc.pd)`.
macro_rules! field {
    ($whole:ident . $($member:ident).+) => {
        const {
            $crate::layout::Field::of_member(
                ::std::mem::offset_of!($crate::layout::ifc::$whole, $($member).+),
                |whole: &$crate::layout::ifc::$whole| &whole.$($member).+,
            )
        }
    };
}
pub(crate) use field;

/// The size in bytes of one of [`ifc`]'s structures.
pub const fn size<Whole>() -> usize {
    size_of::<Whole>() / 8
}

/// Access to fields of up to 64 bits. The caller has checked that the structure is whole.
pub trait Fields {
    fn long(&self, field: Field) -> u64;
    fn put(&mut self, field: Field, value: impl Into<u64>);

    fn word(&self, field: Field) -> u32 {
        self.long(field) as u32
    }

    fn flag(&self, field: Field) -> bool {
        self.long(field) != 0
    }

    fn copy_fields(&mut self, from: &[u8], fields: &[Field]) {
        for &field in fields {
            self.put(field, from.long(field));
        }
    }
}

fn number(bytes: &[u8]) -> u128 {
    bytes
        .iter()
        .fold(0, |sum, &byte| (sum << 8) | u128::from(byte))
}

impl Fields for [u8] {
    fn long(&self, field: Field) -> u64 {
        ((number(&self[field.span()]) & field.mask()) >> field.shift()) as u64
    }

    fn put(&mut self, field: Field, value: impl Into<u64>) {
        let bytes = &mut self[field.span()];
        let value = (u128::from(value.into()) << field.shift()) & field.mask();
        let merged = (number(bytes) & !field.mask() | value).to_be_bytes();
        bytes.copy_from_slice(&merged[merged.len() - bytes.len()..]);
    }
}
