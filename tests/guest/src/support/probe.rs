// SPDX-License-Identifier: MIT OR Apache-2.0

//! CPU accesses that report a fault instead of dying of it.

use nix::libc::{self, c_int, c_void, siginfo_t, ucontext_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::cell::Cell;

#[cfg_attr(target_arch = "x86_64", path = "probe/x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "probe/arm64.rs")]
mod arch;

thread_local! {
    static IS_PROBING: Cell<bool> = const { Cell::new(false) };
}

extern "C" fn recover(signal: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // The handler is the whole process's, and another thread's fault has no place to resume at.
    if !IS_PROBING.get() {
        // SAFETY: both calls are allowed in a signal handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        return;
    }
    // SAFETY: with SA_SIGINFO the third argument is the interrupted context.
    let context = unsafe { &mut *context.cast::<ucontext_t>() };
    arch::resume(&mut context.uc_mcontext, signal);
}

fn probe(access: impl FnOnce() -> c_int) -> Option<Signal> {
    let install = |signal, action: &SigAction| {
        // SAFETY: `recover` is safe in a signal handler, and the old handlers are put back.
        unsafe { sigaction(signal, action) }.expect("these signals can be caught")
    };
    let handler = SigHandler::SigAction(recover);
    let action = SigAction::new(handler, SaFlags::SA_SIGINFO, SigSet::empty());
    let before = [Signal::SIGBUS, Signal::SIGSEGV].map(|signal| (signal, install(signal, &action)));
    IS_PROBING.set(true);
    let number = access();
    IS_PROBING.set(false);
    for (signal, action) in before {
        install(signal, &action);
    }
    Signal::try_from(number).ok()
}

/// The signal that reading the byte at `address` raises.
pub fn load_signal(address: *const u8) -> Option<Signal> {
    probe(|| arch::load(address))
}

/// The signal that writing the byte at `address` raises. Its value does not change.
pub fn store_signal(address: *mut u8) -> Option<Signal> {
    probe(|| arch::store(address))
}
