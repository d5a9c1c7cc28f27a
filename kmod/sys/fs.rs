// SPDX-License-Identifier: GPL-2.0

//! Files and device nodes.

pub(crate) mod counter;
pub(crate) mod direct;
pub(crate) mod file;
pub(crate) mod node;
pub(crate) mod numbers;
