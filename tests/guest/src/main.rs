// SPDX-License-Identifier: MIT OR Apache-2.0

//! The tests that run in a guest, one module for each topic. `make test` runs them.

mod rig;

fn main() -> anyhow::Result<std::process::ExitCode> {
    peermem_harness::main()
}
