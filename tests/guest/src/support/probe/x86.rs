// SPDX-License-Identifier: MIT OR Apache-2.0

//! The probes on x86-64. A fault resumes at the address in rcx, with the signal's number in edx.

use nix::libc::{REG_RCX, REG_RDX, REG_RIP, c_int, mcontext_t};
use std::arch::asm;

pub fn resume(context: &mut mcontext_t, signal: c_int) {
    context.gregs[REG_RIP as usize] = context.gregs[REG_RCX as usize];
    context.gregs[REG_RDX as usize] = signal.into();
}

macro_rules! attempt {
    ($instruction:literal, $address:expr) => {{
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
    }};
}

pub fn load(address: *const u8) -> c_int {
    attempt!("cmp byte ptr [{address}], 0", address)
}

pub fn store(address: *mut u8) -> c_int {
    attempt!("lock or byte ptr [{address}], 0", address)
}
