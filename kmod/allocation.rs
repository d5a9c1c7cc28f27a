// SPDX-License-Identifier: GPL-2.0

//! How the module allocates.

use kernel::{alloc::Flags, prelude::*};

/// Allocations on behalf of user space are charged to its cgroup, and their failure is its to see.
pub(crate) fn charged() -> Flags {
    GFP_KERNEL_ACCOUNT | __GFP_NOWARN
}
