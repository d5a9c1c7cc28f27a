// SPDX-License-Identifier: GPL-2.0

//! Where regions come from.

pub(crate) mod adopt;
pub(crate) mod bar;
pub(crate) mod events;
pub(crate) mod physical;
pub(crate) mod placement;
pub(crate) mod ram;
pub(crate) mod vma_part;
