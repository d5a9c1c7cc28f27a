// SPDX-License-Identifier: MIT OR Apache-2.0

//! The entry points that need their caller's address.
//!
//! glibc takes the meaning of `RTLD_NEXT` and `RTLD_DEFAULT` from its return address. So `dlsym` and
//! `dlvsym` choose a function and jump to it, with the program's own return address still in its place.
//! The registering functions get that address as one more argument.

use crate::{hooks, lookup};

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the preload library has no trampoline for this architecture");

/// Calls `{function}`, and jumps to its result with the three arguments as they were.
#[cfg(target_arch = "x86_64")]
macro_rules! choose_and_jump {
    () => {
        "endbr64
        push rdi; push rsi; push rdx
        .cfi_adjust_cfa_offset 24
        call {function}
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
        bl {function}
        mov x16, x0
        ldp x2, x30, [sp, #16]
        .cfi_restore x30
        ldp x0, x1, [sp], #32
        .cfi_adjust_cfa_offset -32
        br x16"
    };
}

/// Puts the return address in the register of the first free argument, and jumps to `{function}`.
#[cfg(target_arch = "x86_64")]
macro_rules! add_caller {
    ($register:literal, $_:literal) => {
        concat!("endbr64; mov ", $register, ", [rsp]; jmp {function}")
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! add_caller {
    ($_:literal, $register:literal) => {
        concat!("bti c; mov ", $register, ", x30; b {function}")
    };
}

macro_rules! trampoline {
    ($name:ident, $code:expr, $function:path) => {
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
            $code,
            ".cfi_endproc",
            function = sym $function,
        );
    };
}

trampoline!(dlsym, choose_and_jump!(), lookup::choose_dlsym);
trampoline!(dlvsym, choose_and_jump!(), lookup::choose_dlvsym);
trampoline!(ibv_reg_mr, add_caller!("r8", "x4"), hooks::reg_mr);
trampoline!(ibv_reg_mr_iova, add_caller!("r9", "x5"), hooks::reg_mr_iova);
trampoline!(
    ibv_reg_mr_iova2,
    add_caller!("r9", "x5"),
    hooks::reg_mr_iova2
);
trampoline!(ibv_reg_mr_ex, add_caller!("rdx", "x2"), hooks::reg_mr_ex);
