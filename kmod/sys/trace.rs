// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `shim/trace.h`.

use super::shim;

pub(crate) fn register(id: u64, dmabuf: bool, offset: u64, length: u64) {
    // SAFETY: No requirements.
    unsafe { shim::shim_trace_register(id, dmabuf, offset, length) };
}

pub(crate) fn revoke(id: u64, reason: u32) {
    // SAFETY: No requirements.
    unsafe { shim::shim_trace_revoke(id, reason) };
}

pub(crate) fn release(id: u64) {
    // SAFETY: No requirements.
    unsafe { shim::shim_trace_release(id) };
}
