// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `peermem` command.

mod allocator;

use std::process::ExitCode;

use nix::sys::signal::{SigHandler, Signal, signal};

#[global_allocator]
static ALLOCATOR: allocator::ExitOnFailure = allocator::ExitOnFailure;

fn main() -> ExitCode {
    // SAFETY: The default action is not a handler. It ends `peermem watch | head` quietly.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) };
    peermem_cli::main()
}
