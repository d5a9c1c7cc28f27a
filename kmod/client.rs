// SPDX-License-Identifier: GPL-2.0

//! Those who want memory for a device. Each gathers the facts, asks [`crate::admit`], and keeps the
//! grant.

pub(crate) mod cards;
pub(crate) mod dmabuf;
mod facts;
pub(crate) mod interrupts;
mod long_runs;
mod path;
pub(crate) mod peer;
