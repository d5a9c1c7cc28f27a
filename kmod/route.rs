// SPDX-License-Identifier: GPL-2.0

//! The two ways in which a NIC's driver gets at a region.

pub(crate) mod dmabuf;
pub(crate) mod peer;
