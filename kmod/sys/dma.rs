// SPDX-License-Identifier: GPL-2.0

//! Devices, and giving them addresses.

pub(crate) mod bus;
pub(crate) mod cache_sync;
pub(crate) mod cut;
mod device;
pub(crate) mod direct;
pub(crate) mod drivers;
pub(crate) mod iova;
pub(super) mod requester;
pub(crate) mod sg;

pub(crate) use device::*;
