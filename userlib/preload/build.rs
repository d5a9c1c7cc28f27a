// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts the trampolines of `src/arch.rs` in the place of exported functions. rustc exports only
//! what is written in Rust, and has no naked functions before 1.88.

fn main() {
    for name in [
        "dlsym",
        "dlvsym",
        "ibv_reg_mr",
        "ibv_reg_mr_iova",
        "ibv_reg_mr_iova2",
        "ibv_reg_mr_ex",
    ] {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--defsym={name}=peermem_{name}");
    }
    // The address of a hook must be ours, even if the program defines a function of that name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpeermem-preload.so");
}
