// SPDX-License-Identifier: GPL-2.0

//! Copies between RAM and a process's buffer, which never wait for a page fault.

use super::frames::Frames;
use crate::{
    allocation::charged,
    extent::{Extent, Position},
    range::PAGE_SIZE,
    sys::{arch, shim},
};
use kernel::prelude::*;

/// Copies between `user` and the cached RAM at `offsets`, up to the first byte of `user` that would
/// fault. Returns how many bytes that was.
pub(crate) fn copy_present(frames: &Frames, offsets: Extent, user: UserPtr, writes: bool) -> u64 {
    if !frames.is_ram() || writes && !frames.is_writable() {
        return 0;
    }
    let mut done = 0u64;
    // Hardened user copies must not span two allocations.
    let extents = frames.extents().slice(offsets);
    for page in extents.flat_map(|extent| extent.cut_at_multiples(PAGE_SIZE)) {
        let (start, length) = (page.start().get(), page.length());
        let user = user.wrapping_byte_add(done as usize).as_mut_ptr();
        // SAFETY: The frames keep the page, which holds no Rust object and may be written if it is.
        // The calls check the process's address.
        let left = unsafe {
            match writes {
                true => shim::shim_page_from_user(start, user, length),
                false => shim::shim_page_to_user(start, user, length),
            }
        };
        done = done.saturating_add(length.saturating_sub(left));
        if left != 0 {
            break;
        }
    }
    if writes {
        arch::flush_writes();
    }
    done
}

/// For the copies that may fault. `KVVec::from_elem` would store one byte at a time.
pub(crate) fn zeroed_buffer(length: usize) -> Result<KVVec<u8>> {
    let mut buffer = KVVec::with_capacity(length, charged() | __GFP_ZERO)?;
    // SAFETY: There is room for that many bytes, which the allocator has zeroed.
    unsafe { buffer.inc_len(length) };
    Ok(buffer)
}
