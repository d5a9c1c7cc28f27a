// SPDX-License-Identifier: GPL-2.0

//! PCI functions, and what happens to them.

mod device;
pub(crate) mod events;
pub(crate) mod vectors;

pub(crate) use device::*;
