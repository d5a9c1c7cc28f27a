// SPDX-License-Identifier: MIT OR Apache-2.0

//! A ConnectX-6 with one InfiniBand port, as far as Linux's mlx5 drivers and libmlx5 need one.
//!
//! `device.c` calls [`entry`] and serves [`bus`]. The [`card`] has the registers. Behind them,
//! [`firmware`] makes and destroys objects on command, and [`transport`] works on the queue pairs.
//! Nothing that a guest writes is trusted.

mod bus;
mod cable;
mod card;
mod command_queue;
mod completions;
#[path = "../../harness/src/protocol/connectx.rs"]
mod controls;
mod entry;
mod events;
mod firmware;
mod keys;
mod layout;
mod packet;
mod port;
mod receives;
mod record;
mod refusal;
mod ring;
mod segments;
mod table;
mod transport;
