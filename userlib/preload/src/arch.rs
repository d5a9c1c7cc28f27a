// SPDX-License-Identifier: MIT OR Apache-2.0

//! The entry points of `dlsym` and `dlvsym`.
//!
//! glibc takes the meaning of `RTLD_NEXT` and `RTLD_DEFAULT` from its return address. So these choose
//! a function and jump to it, with the program's own return address still in its place.

use crate::lookup;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the preload library has no trampoline for this architecture");

/// Calls `{choose}`, and jumps to its result with the three arguments as they were.
#[cfg(target_arch = "x86_64")]
macro_rules! choose_and_jump {
    () => {
        "endbr64
        push rdi; push rsi; push rdx
        .cfi_adjust_cfa_offset 24
        call {choose}
        pop rdx; pop rsi; pop rdi
        .cfi_adjust_cfa_offset -24
        jmp rax"
    };
}

/// The same. With branch target identification, only a jump through x16 or x17 may enter a function.
#[cfg(target_arch = "aarch64")]
macro_rules! choose_and_jump {
    () => {
        "bti c
        stp x0, x1, [sp, #-32]!
        .cfi_adjust_cfa_offset 32
        stp x2, x30, [sp, #16]
        .cfi_rel_offset x30, 24
        bl {choose}
        mov x16, x0
        ldp x2, x30, [sp, #16]
        .cfi_restore x30
        ldp x0, x1, [sp], #32
        .cfi_adjust_cfa_offset -32
        br x16"
    };
}

macro_rules! trampoline {
    ($name:ident, $choose:path) => {
        /// The linker replaces this with the assembly below; see `build.rs`.
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            unreachable!()
        }

        std::arch::global_asm!(
            ".balign 4",
            concat!(".globl peermem_", stringify!($name)),
            concat!(".type peermem_", stringify!($name), ", @function"),
            concat!("peermem_", stringify!($name), ":"),
            ".cfi_startproc",
            choose_and_jump!(),
            ".cfi_endproc",
            choose = sym $choose,
        );
    };
}

trampoline!(dlsym, lookup::choose_dlsym);
trampoline!(dlvsym, lookup::choose_dlvsym);
