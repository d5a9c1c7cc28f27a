// SPDX-License-Identifier: MIT OR Apache-2.0

//! `libpeermem-preload.so`: when `ibv_reg_mr` or a sibling fails on memory that peermem can export,
//! the program gets an MR of that dma-buf instead. On either route, the registration caches of its
//! middleware learn of revocations.
//!
//! The library enters every process below `peermem run`, so it has no constructor, and loads no
//! libibverbs. It does nothing until the program looks a function up or registers memory.

mod arch;
mod caches;
mod control;
mod device_memory;
mod fallback;
mod glibc;
mod hooks;
mod lookup;
mod verbs;
mod watcher;
