// SPDX-License-Identifier: GPL-2.0

//! One wrapper for each C concept that the `kernel` crate lacks.
//!
//! The `unsafe` code is here, and no decision is. No wrapper maps a bare address: each takes
//! [`frames::Frames`], and keeps them for as long as its mapping lasts. The frames of a region or of
//! pinned pages own their memory, so a mistake above this layer can keep that too long, but never free
//! it too soon. Adopted frames own nothing. They are safe because [`crate::region`] lets only a grant
//! have them, and stops every grant before their driver may free them.

#![allow(unsafe_code)]

pub(crate) mod anchor;
pub(crate) mod arch;
pub(crate) mod bus;
pub(crate) mod cache;
pub(crate) mod cma;
#[path = "sys/kernel/compat.rs"]
pub(crate) mod compat;
pub(crate) mod cut;
pub(crate) mod device_events;
pub(crate) mod dma;
pub(crate) mod dmabuf;
pub(crate) mod drivers;
pub(crate) mod file;
pub(crate) mod frames;
pub(crate) mod fuse;
pub(crate) mod iomem;
pub(crate) mod iova;
pub(crate) mod linear;
pub(crate) mod maintenance;
pub(crate) mod mapped_file;
pub(crate) mod mm;
pub(crate) mod module;
pub(crate) mod node;
pub(crate) mod notifier;
pub(crate) mod numa;
pub(crate) mod numbers;
pub(crate) mod pager;
pub(crate) mod pages;
pub(crate) mod params;
pub(crate) mod pci;
pub(crate) mod peer;
mod peer_contexts;
pub(crate) mod peer_core;
mod placing;
pub(crate) mod recall;
mod requester;
mod reserved;
pub(crate) mod sg;
mod shim;
pub(crate) mod slot;
pub(crate) mod status_page;
pub(crate) mod task;
pub(crate) mod trace;
pub(crate) mod view;
mod vmap;
pub(crate) mod work;
