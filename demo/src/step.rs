// SPDX-License-Identifier: MIT OR Apache-2.0

//! One line of the demo's story.

/// Prints what was measured, and ends the demo unless that is what should happen.
macro_rules! step {
    ($expected:expr, $($line:tt)*) => {
        println!($($line)*);
        anyhow::ensure!($expected, "that should not have happened");
    };
}
pub(crate) use step;
