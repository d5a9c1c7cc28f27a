// SPDX-License-Identifier: MIT OR Apache-2.0

//! Generates the layouts from `mlx5_ifc.h` of the kernel in `$LINUX_SOURCE`.

use std::{env, error::Error, fs, path::Path, process::Command};

/// The little that the header needs of the kernel's others.
const DEFINITIONS: [&str; 4] = [
    "-Du8=unsigned char",
    "-DBIT(n)=(1UL << (n))",
    "-DBIT_ULL(n)=(1ULL << (n))",
    "-DDECLARE_FLEX_ARRAY(type, name)=type name[0]",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=LINUX_SOURCE");
    let linux = env::var("LINUX_SOURCE")
        .map_err(|_| "set LINUX_SOURCE to what `qemu/tool peermem-kernel source` prints")?;
    let bindgen = Command::new("bindgen")
        .args([
            "--no-layout-tests",
            "--no-doc-comments",
            "--no-derive-debug",
        ])
        .args(["--no-prepend-enum-name", "--formatter=none"])
        .arg(format!("{linux}/include/linux/mlx5/mlx5_ifc.h"))
        .arg("--")
        .args(DEFINITIONS)
        .output()?;
    if !bindgen.status.success() {
        return Err(String::from_utf8_lossy(&bindgen.stderr).into());
    }
    // `mlx5_ifc_qpc_bits` becomes `qpc`, as in the kernel's own macros.
    let source = String::from_utf8(bindgen.stdout)?;
    let short_names: String = source
        .split_inclusive([' ', '['])
        .map(|word| match word.strip_prefix("mlx5_ifc_") {
            Some(name) => name.replace("_bits", ""),
            None => word.into(),
        })
        .collect();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("ifc.rs"), short_names)?;
    Ok(())
}
