// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calls that describe a failure.

use std::ffi::{c_char, c_int};

use peermem::{Cause, Reason, Refusal};

use crate::boundary::{Result, export};
use crate::failure::latest;
use crate::register::ROUTES;

/// # Safety
///
/// `buffer` must be null or writable for `size` bytes.
unsafe fn print(text: &str, buffer: *mut c_char, size: usize) -> Result<c_int> {
    if size > 0 {
        let buffer = crate::boundary::non_null(buffer, "buffer")?;
        let length = text.len().min(size - 1);
        // SAFETY: `length` bytes and the NUL fit in `size`.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr().cast(), length);
            buffer.add(length).write(0);
        }
    }
    Ok(text.len() as c_int)
}

export! {
    fn peermem_error_string() -> *const c_char {
        Ok(latest(|failure| Some(failure.text.as_ptr())).unwrap_or(c"no error".as_ptr()))
    }

    fn peermem_error_refusal(asked: *mut u64, limit: *mut u64) -> u32 {
        let refusal = latest(|failure| failure.source.as_ref()?.refusal());
        let refusal = refusal.unwrap_or(Refusal::new(Cause::from_raw(0), 0, 0));
        for (out, number) in [(asked, refusal.asked), (limit, refusal.limit)] {
            // SAFETY: The header asks for NULL or a valid pointer.
            if let Some(out) = unsafe { out.as_mut() } {
                *out = number;
            }
        }
        Ok(refusal.cause.to_raw())
    }

    fn peermem_error_route_errno(route: u32) -> c_int {
        let route = ROUTES.iter().find(|known| known.0 == route);
        Ok(latest(|failure| failure.source.as_ref()?.route_errno(route?.1)).unwrap_or(0))
    }

    fn peermem_describe_reason(reason: u32, buffer: *mut c_char, size: usize) -> c_int {
        // SAFETY: The header asks for a buffer of that size.
        unsafe { print(Reason::from_raw(reason).describe(), buffer, size) }
    }

    fn peermem_describe_refusal(
        refusal: u32, asked: u64, limit: u64, buffer: *mut c_char, size: usize
    ) -> c_int {
        let text = Refusal::new(Cause::from_raw(refusal), asked, limit).to_string();
        // SAFETY: The header asks for a buffer of that size.
        unsafe { print(&text, buffer, size) }
    }
}
