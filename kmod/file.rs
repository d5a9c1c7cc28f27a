// SPDX-License-Identifier: GPL-2.0

//! What processes see: the control device, handles and published nodes.

mod argument;
mod attach;
mod control;
mod describe;
mod export;
mod handle;
mod ioctl;
mod publish;
mod query;

pub(crate) use control::Control;
pub(crate) use handle::Handle;
