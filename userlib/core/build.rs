// SPDX-License-Identifier: MIT OR Apache-2.0

//! Generates `abi` from the module's header.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    bindgen::builder()
        .header("../../uapi/linux/peermem.h")
        .allowlist_item("(peermem|PEERMEM)_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        // The ioctl numbers are function-like macros, which only clang can evaluate.
        .clang_macro_fallback()
        .clang_macro_fallback_build_dir(&out)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .write_to_file(out.join("abi.rs"))?;
    Ok(())
}
