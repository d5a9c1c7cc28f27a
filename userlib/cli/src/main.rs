// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `peermem` command.

use std::process::ExitCode;

use nix::sys::signal::{SigHandler, Signal, signal};

fn main() -> ExitCode {
    // SAFETY: The default action is not a handler. It ends `peermem watch | head` quietly.
    let _ = unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) };
    peermem_cli::main()
}
