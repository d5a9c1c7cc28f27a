// SPDX-License-Identifier: MIT OR Apache-2.0

//! The scripts that run before the module and the crates are compiled.

mod bindings;
mod check;
mod crate_source;
mod mlx5;
mod peer_core;
mod probes;
mod release;

use anyhow::{Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

fn script(path: &str) -> Command {
    Command::new(in_checkout(path))
}

fn write(root: impl AsRef<Path>, name: &str, text: impl AsRef<[u8]>) -> Result<PathBuf> {
    let path = root.as_ref().join(name);
    fs::create_dir_all(path.with_file_name(""))?;
    fs::write(&path, text)?;
    Ok(path)
}

/// The output of a command that must succeed.
fn answer(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let errors = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{command:?} failed: {errors}");
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// The messages of a command that must fail, with no output.
fn complaint(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.code() == Some(1) && output.stdout.is_empty(),
        "{command:?} gave {output:?}"
    );
    Ok(String::from_utf8(output.stderr)?)
}
