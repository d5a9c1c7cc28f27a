// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rig: builds what is stale into an [`Image`], and boots it on a [`Machine`] as a [`Guest`].
//!
//! It runs inside the sysroot (`qemu/enter`), where the checkout is `/src` and the cache `/cache`.

mod cache;
mod connection;
mod connectx;
mod console;
mod control;
mod device_tree;
mod guest;
mod image;
mod initramfs;
mod kernel;
mod machine;
mod modules;
mod process;
mod qemu;
mod qmp;
pub mod step;
mod watched;

pub use guest::Guest;
pub use image::{Build, Image};
pub use kernel::{Base, default_series};
pub use machine::{Cpu, Iommu, Machine};
pub use peermem_harness::protocol::connectx::Count;
pub use peermem_harness::protocol::{
    Arch, Kernel, Means, NicKind, Output, Profile, Route, Series, device,
};
pub use process::Process;
