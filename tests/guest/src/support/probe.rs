// SPDX-License-Identifier: MIT OR Apache-2.0

//! CPU accesses that report a fault instead of dying of it.

use nix::libc::{REG_RCX, REG_RDX, REG_RIP, c_int, c_void, siginfo_t, ucontext_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::arch::asm;

/// Resumes at the address in rcx, with the signal's number in edx.
extern "C" fn recover(signal: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: with SA_SIGINFO the third argument is the interrupted context.
    let registers = unsafe { &mut (*context.cast::<ucontext_t>()).uc_mcontext.gregs };
    registers[REG_RIP as usize] = registers[REG_RCX as usize];
    registers[REG_RDX as usize] = signal.into();
}

fn probe(access: impl FnOnce() -> c_int) -> Option<Signal> {
    let install = |signal, action: &SigAction| {
        // SAFETY: `recover` changes only registers, and the old handlers are put back as they were.
        unsafe { sigaction(signal, action) }.expect("these signals can be caught")
    };
    let handler = SigHandler::SigAction(recover);
    let action = SigAction::new(handler, SaFlags::SA_SIGINFO, SigSet::empty());
    let before = [Signal::SIGBUS, Signal::SIGSEGV].map(|signal| (signal, install(signal, &action)));
    let number = access();
    for (signal, action) in before {
        install(signal, &action);
    }
    Signal::try_from(number).ok()
}

macro_rules! attempt {
    ($instruction:literal, $address:expr) => {
        probe(|| {
            let mut signal = 0;
            // SAFETY: the instruction leaves the byte as it was, and a fault resumes after it.
            unsafe {
                asm!(
                    "lea rcx, [rip + 2f]",
                    $instruction,
                    "2:",
                    address = in(reg) $address,
                    out("rcx") _,
                    inout("edx") signal,
                );
            }
            signal
        })
    };
}

/// The signal that reading the byte at `address` raises.
pub fn load_signal(address: *const u8) -> Option<Signal> {
    attempt!("cmp byte ptr [{address}], 0", address)
}

/// The signal that writing the byte at `address` raises. Its value does not change.
pub fn store_signal(address: *mut u8) -> Option<Signal> {
    attempt!("lock or byte ptr [{address}], 0", address)
}
