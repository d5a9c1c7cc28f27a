// SPDX-License-Identifier: MIT OR Apache-2.0

//! The probes on arm64. A fault resumes at the address in x9, with the signal's number in w10.

use nix::libc::{c_int, mcontext_t};
use std::arch::asm;

pub fn resume(context: &mut mcontext_t, signal: c_int) {
    context.pc = context.regs[9];
    context.regs[10] = signal as u64;
}

macro_rules! attempt {
    ($instruction:literal, $address:expr) => {{
        let mut signal = 0;
        // SAFETY: the instruction leaves the byte as it was, and a fault resumes after it.
        unsafe {
            asm!(
                "adr x9, 2f",
                $instruction,
                "2:",
                address = in(reg) $address,
                out("x9") _,
                inout("w10") signal,
            );
        }
        signal
    }};
}

pub fn load(address: *const u8) -> c_int {
    attempt!("ldrb wzr, [{address}]", address)
}

pub fn store(address: *mut u8) -> c_int {
    attempt!(".arch_extension lse; stsetb wzr, [{address}]", address)
}
