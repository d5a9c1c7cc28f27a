// SPDX-License-Identifier: GPL-2.0

//! The declarations of `shim.h`, whose functions are in `shim/` and `arch/`.

#![allow(dead_code, improper_ctypes, non_camel_case_types, unreachable_pub)]

use kernel::bindings::*;

type u32_ = u32;
type u64_ = u64;

include!(concat!(env!("PEERMEM_GENERATED"), "/shim_generated.rs"));
