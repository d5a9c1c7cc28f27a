// SPDX-License-Identifier: MIT OR Apache-2.0

//! The status of a completion.

use rdma_sys::ibv_wc_status;
use std::{ffi::CStr, fmt};

/// How a work request ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(pub(crate) ibv_wc_status::Type);

impl Status {
    /// It worked.
    pub const SUCCESS: Self = Self(ibv_wc_status::IBV_WC_SUCCESS);
    /// The local key does not allow it.
    pub const LOCAL_PROTECTION: Self = Self(ibv_wc_status::IBV_WC_LOC_PROT_ERR);
    /// The remote key does not allow it.
    pub const REMOTE_ACCESS: Self = Self(ibv_wc_status::IBV_WC_REM_ACCESS_ERR);
    /// The peer could not carry it out.
    pub const REMOTE_OPERATION: Self = Self(ibv_wc_status::IBV_WC_REM_OP_ERR);
    /// The peer does not support it.
    pub const REMOTE_INVALID_REQUEST: Self = Self(ibv_wc_status::IBV_WC_REM_INV_REQ_ERR);
    /// An earlier error had stopped the queue pair.
    pub const FLUSHED: Self = Self(ibv_wc_status::IBV_WC_WR_FLUSH_ERR);
    /// The peer never answered.
    pub const RETRIES_EXCEEDED: Self = Self(ibv_wc_status::IBV_WC_RETRY_EXC_ERR);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: any number is accepted.
        let text = unsafe { rdma_sys::ibv_wc_status_str(self.0) };
        // Null if libibverbs is not installed.
        if text.is_null() {
            return write!(f, "status {}", self.0);
        }
        // SAFETY: it is a static string.
        f.write_str(&unsafe { CStr::from_ptr(text) }.to_string_lossy())
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
