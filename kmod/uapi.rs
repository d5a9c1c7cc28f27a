// SPDX-License-Identifier: GPL-2.0

//! `uapi/linux/peermem.h`. Deriving `IntoBytes` proves that no struct has padding that could leak.

#![allow(dead_code, non_camel_case_types, unreachable_pub)]

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

include!(concat!(env!("PEERMEM_GENERATED"), "/uapi_generated.rs"));
