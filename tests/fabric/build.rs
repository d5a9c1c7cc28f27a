// SPDX-License-Identifier: MIT OR Apache-2.0

//! Generates bindings for the installed libfabric.

use std::{env, error::Error, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let headers = ["fabric", "fi_cm", "fi_domain", "fi_errno", "fi_rma"];
    let source = headers
        .map(|name| format!("#include <rdma/{name}.h>\n"))
        .concat();
    bindgen::builder()
        .header_contents("libfabric.h", &source)
        .allowlist_item("(fi|fid|FI)_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .generate()?
        .write_to_file(out.join("sys.rs"))?;
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-lib=fabric");
    Ok(())
}
