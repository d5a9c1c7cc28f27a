// SPDX-License-Identifier: MIT OR Apache-2.0

//! The crate's bindings, which are checked in.

use crate::{answer, script};
use anyhow::Result;

#[test]
fn are_those_of_the_header_on_both_architectures() -> Result<()> {
    answer(script("userlib/core/generate-abi").arg("--check")).map(drop)
}
