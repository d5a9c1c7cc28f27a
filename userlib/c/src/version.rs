// SPDX-License-Identifier: MIT OR Apache-2.0

//! The library's release.

use crate::boundary::export;
use crate::header::{PEERMEM_VERSION_MAJOR, PEERMEM_VERSION_MINOR, PEERMEM_VERSION_PATCH};

export! {
    fn peermem_version() -> u32 {
        Ok((PEERMEM_VERSION_MAJOR << 16) | (PEERMEM_VERSION_MINOR << 8) | PEERMEM_VERSION_PATCH)
    }
}
