// SPDX-License-Identifier: GPL-2.0

//! One wrapper for each C concept that the `kernel` crate lacks, with its C beside it.
//!
//! The `unsafe` code is here, and no decision is. No wrapper maps a bare address: each takes
//! [`memory::frames::Frames`], and keeps them for as long as its mapping lasts. The frames of a region or of
//! pinned pages own their memory, so a mistake above this layer can keep that too long, but never free
//! it too soon. Adopted frames own nothing. They are safe because they stay inside
//! [`crate::region`], which maps them for a device only through a grant, and stops every grant before
//! their driver may free them.

#![allow(unsafe_code)]

pub(crate) mod arch;
#[path = "sys/kernel/compat.rs"]
pub(crate) mod compat;
pub(crate) mod dma;
pub(crate) mod dmabuf;
pub(crate) mod fs;
pub(crate) mod memory;
pub(crate) mod mm;
pub(crate) mod module;
pub(crate) mod params;
pub(crate) mod pci;
pub(crate) mod peer;
mod shim;
pub(crate) mod slot;
pub(crate) mod task;
pub(crate) mod trace;
pub(crate) mod uevent;
pub(crate) mod work;
