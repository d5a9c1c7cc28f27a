// SPDX-License-Identifier: GPL-2.0

//! Uevents. The module sends them, and not a node: some concern no region, and udev would set a
//! node's permissions anew.

use super::shim;
use kernel::prelude::*;

/// It allocates, so an MMU notifier must not call it. `name` is padded with zeros.
pub(crate) fn about_region(event: &CStr, name: &[u8], id: u64, reason: u32) {
    let name = CStr::from_bytes_until_nul(name).unwrap_or(c"");
    // SAFETY: Both are C strings.
    unsafe { shim::shim_uevent(event.as_char_ptr(), name.as_char_ptr(), id, reason) };
}

pub(crate) fn about_devices(event: &CStr) {
    about_region(event, &[], 0, 0);
}
