// SPDX-License-Identifier: GPL-2.0

//! The peer-memory ABI.

mod client;
mod contexts;
pub(crate) mod invalidator;
pub(crate) mod peer_core;

pub(crate) use client::*;
