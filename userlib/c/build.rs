// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes the types and prototypes from `peermem.h`, so that the code cannot drift from it, and the
//! symbols' versions from `symbols.txt`.

use std::collections::BTreeMap;
use std::{env, fmt::Write, fs, path::PathBuf, process::Command};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// These are aliases of the crate's types in `header.rs`.
const OPAQUE: &str = "peermem_(control|handle|mapping|mr|mr_cache|taken_device|window_pool)";

fn bindings() -> Result<String> {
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
        .generate()?;
    Ok(bindings.to_string())
}

fn numbers(release: &str) -> Option<Vec<u32>> {
    release.split('.').map(|part| part.parse().ok()).collect()
}

/// Gives each function the version of the release that first had it, and hides everything else.
fn version_script(functions: &[&str]) -> Result<String> {
    println!("cargo::rerun-if-changed=symbols.txt");
    let list = fs::read_to_string("symbols.txt")?;
    let listed: BTreeMap<_, _> = list.lines().filter_map(|l| l.split_once(' ')).collect();
    let current = env!("CARGO_PKG_VERSION");

    let mut releases = BTreeMap::<_, String>::new();
    for name in functions {
        let (order, release) = listed
            .get(name)
            .and_then(|release| Some((numbers(release)?, release)))
            .ok_or_else(|| format!("symbols.txt needs the line `{name} {current}`"))?;
        writeln!(releases.entry((order, release)).or_default(), "{name};")?;
    }

    let mut script = String::new();
    let mut parent = String::new();
    for ((_, release), names) in releases {
        let node = format!("PEERMEM_{release}");
        let local = if parent.is_empty() { "local: *;" } else { "" };
        writeln!(script, "{node} {{\nglobal:\n{names}{local}\n}} {parent};")?;
        parent = node;
    }
    Ok(script)
}

/// The linker that the target's C compiler would have run.
fn real_linker() -> Result<String> {
    let compiler = env::var("RUSTC_LINKER").unwrap_or("cc".into());
    let answer = Command::new(&compiler)
        .arg("-print-prog-name=ld.bfd")
        .output()
        .map_err(|error| format!("cannot run {compiler}: {error}"))?;
    Ok(String::from_utf8(answer.stdout)?.trim_end().into())
}

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let bindings = bindings()?;
    // The spacing depends on whether there is a rustfmt.
    let declarations = bindings.split("pub fn ").skip(1);
    let functions: Vec<_> = declarations
        .filter_map(|d| Some(d.split('(').next()?.trim()))
        .collect();

    // Two functions fit in one array only if their signatures are the same.
    let mut code = bindings.clone();
    for name in &functions {
        writeln!(
            code,
            "const _: () = {{ let _ = [{name}, crate::{name}]; }};"
        )?;
    }
    fs::write(out.join("header.rs"), code)?;

    let script = out.join("versions.map");
    fs::write(&script, version_script(&functions)?)?;
    println!(
        "cargo::rustc-env=PEERMEM_VERSION_SCRIPT={}",
        script.display()
    );
    println!("cargo::rustc-env=PEERMEM_LINKER={}", real_linker()?);
    // The compiler looks for its linker in the directory of -B first.
    println!("cargo::rerun-if-changed=link");
    fs::copy("link", out.join("ld.bfd"))?;
    let linker = format!("-B{}", out.display());
    for argument in [&linker, "-fuse-ld=bfd", "-Wl,-soname,libpeermem.so.1"] {
        println!("cargo::rustc-cdylib-link-arg={argument}");
    }
    Ok(())
}
