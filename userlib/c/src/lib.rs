// SPDX-License-Identifier: MIT OR Apache-2.0

//! `libpeermem.so`. `include/peermem.h` documents each function and what it asks of its caller.

// The header is the documentation, and C sees the Rust types only as opaque structs.
#![allow(missing_docs, clippy::missing_safety_doc, improper_ctypes)]

mod boundary;
mod cache;
mod card;
mod control;
mod error;
mod failure;
mod handle;
mod header;
mod machine;
mod mapping;
mod register;
mod revoke;
mod version;
mod window;

pub use {
    cache::*, card::*, control::*, error::*, handle::*, machine::*, mapping::*, register::*,
    revoke::*, version::*, window::*,
};
