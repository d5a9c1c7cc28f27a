// SPDX-License-Identifier: GPL-2.0

//! Exporting dma-bufs, and taking them back.

mod exporter;
pub(crate) mod invalidator;

pub(crate) use exporter::*;
