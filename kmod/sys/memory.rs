// SPDX-License-Identifier: GPL-2.0

//! Physical memory, its owners, and the kernel's views of it.

pub(crate) mod cache;
pub(crate) mod cma;
pub(crate) mod frames;
pub(crate) mod iomem;
pub(crate) mod linear;
pub(crate) mod numa;
pub(crate) mod pages;
mod reserved;
pub(crate) mod user;
pub(crate) mod view;
mod vmap;
