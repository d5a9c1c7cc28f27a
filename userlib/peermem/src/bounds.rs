// SPDX-License-Identifier: MIT OR Apache-2.0

//! The check that a range lies within some memory.

use crate::error::Failure;
use crate::{Bytes, Cause};

pub(crate) fn check_within(offset: u64, length: u64, size: u64) -> Result<(), Failure> {
    match offset.checked_add(length) {
        None => Err(Failure::refused(Cause::Overflow, length, offset)),
        Some(end) if end > size => Err(Failure::new(
            libc::ERANGE,
            format!(
                "the range ends at {} and there is only {}",
                Bytes(end),
                Bytes(size)
            ),
        )),
        Some(_) => Ok(()),
    }
}
