// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes the types and prototypes from `peermem.h`, so that the code cannot drift from it.

use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

/// These are aliases of the crate's types in `header.rs`.
const OPAQUE: &str = "peermem_(control|handle|mapping|mr|mr_cache|taken_device|window_pool)";

fn main() -> Result<(), Box<dyn Error>> {
    let bindings = bindgen::builder()
        .header("include/peermem.h")
        .clang_arg("-I../../uapi")
        .allowlist_file("include/peermem.h")
        .allowlist_recursively(false)
        .blocklist_type(OPAQUE)
        .blocklist_type("ibv_.*")
        .prepend_enum_name(false)
        .generate_comments(false)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()?
        .to_string();

    // Two functions fit in one array only if their signatures are the same.
    let mut code = bindings.clone();
    for declaration in bindings.split("pub fn ").skip(1) {
        let name = declaration.split('(').next().unwrap_or_default();
        writeln!(
            code,
            "const _: () = {{ let _ = [{name}, crate::{name}]; }};"
        )?;
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("header.rs"), code)?;

    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpeermem.so.1");
    Ok(())
}
