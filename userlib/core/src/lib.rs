// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's ABI and the words for its refusals. Programs use these through the `peermem` crate,
//! and only what that exports is stable.
//!
//! They are a crate of their own for the preload library, which enters programs that have no
//! libibverbs and must not load it.

pub mod abi;
pub mod address_space;
mod bytes;
mod cause;
mod codes;
pub mod error;
pub mod export;
pub mod ioctl;
mod missing;
pub mod node;
mod preload;
mod refusal;

pub use bytes::Bytes;
pub use cause::Cause;
pub use codes::{
    CacheMode, DeviceMode, Features, Hold, Lacks, MemoryKind, Reason, Rights, Route, Source, State,
};
pub use refusal::Refusal;
