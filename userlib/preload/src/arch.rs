// SPDX-License-Identifier: MIT OR Apache-2.0

//! The entry points of `dlsym` and `dlvsym`.
//!
//! glibc takes the meaning of `RTLD_NEXT` and `RTLD_DEFAULT` from its return address. So these choose
//! a function and jump to it, with the program's own return address still on the stack.

use crate::lookup;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the preload library has no trampoline for this architecture");

macro_rules! trampoline {
    ($name:ident, $choose:path) => {
        /// The linker replaces this with the assembly below; see `build.rs`.
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            unreachable!()
        }

        std::arch::global_asm!(
            concat!(".globl peermem_", stringify!($name)),
            concat!(".type peermem_", stringify!($name), ", @function"),
            concat!("peermem_", stringify!($name), ":"),
            ".cfi_startproc",
            "endbr64",
            "push rdi; push rsi; push rdx",
            ".cfi_adjust_cfa_offset 24",
            "call {choose}",
            "pop rdx; pop rsi; pop rdi",
            ".cfi_adjust_cfa_offset -24",
            "jmp rax",
            ".cfi_endproc",
            choose = sym $choose,
        );
    };
}

trampoline!(dlsym, lookup::choose_dlsym);
trampoline!(dlvsym, lookup::choose_dlvsym);
