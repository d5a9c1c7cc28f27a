// SPDX-License-Identifier: GPL-2.0

//! A process's mappings.

pub(crate) mod cpu_access;
pub(crate) mod mapped_file;
pub(crate) mod notifier;
pub(crate) mod pager;
pub(super) mod placing;
mod space;
pub(crate) mod status_page;

pub(crate) use space::*;
