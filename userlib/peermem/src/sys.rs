// SPDX-License-Identifier: MIT OR Apache-2.0

//! The raw ioctl ABI, generated from `uapi/linux/peermem.h`, which documents it.

#![allow(missing_docs, non_camel_case_types, clippy::undocumented_unsafe_blocks)]

include!(concat!(env!("OUT_DIR"), "/sys.rs"));
