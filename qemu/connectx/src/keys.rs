// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory keys: who may reach which addresses, and where those lie on the bus.

mod change;
mod key;
mod translate;

pub use key::{Key, Keys, LOG_MOST_KEYS, LOG_MOST_RANGES, NULL_KEY, Right, User};
pub use translate::{MOST_INDIRECTIONS, Miss};
