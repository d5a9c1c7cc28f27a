// SPDX-License-Identifier: GPL-2.0

//! Where regions come from.

pub(crate) mod adopt;
pub(crate) mod area;
pub(crate) mod bar;
pub(crate) mod claims;
pub(crate) mod events;
pub(crate) mod exportable;
mod foreign_dmabuf;
pub(crate) mod inspect;
mod makers;
pub(crate) mod placement;
pub(crate) mod ram;
