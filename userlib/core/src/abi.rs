// SPDX-License-Identifier: MIT OR Apache-2.0

//! The types and constants that are generated from `uapi/linux/peermem.h`.

#![allow(missing_docs, non_camel_case_types, clippy::undocumented_unsafe_blocks)]

include!("abi/generated.rs");
