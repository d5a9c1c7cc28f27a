// SPDX-License-Identifier: GPL-2.0

//! Memory behind someone else's mapping.

pub(crate) mod adoptions;
pub(crate) mod exportable;
mod foreign_dmabuf;
pub(crate) mod inspect;
mod makers;
pub(crate) mod making;
