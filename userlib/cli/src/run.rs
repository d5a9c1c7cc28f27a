// SPDX-License-Identifier: MIT OR Apache-2.0

//! `run`: starts a program with the preload library.

mod defaults;
#[expect(unsafe_code, reason = "it runs before `main`, and just before `exec`")]
mod inherited;
mod loader;

use std::env;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::output;

/// The library's places, from the command's directory: when installed, and as Cargo leaves it.
const LIBRARY: [&str; 2] = [
    "../lib/peermem/libpeermem-preload.so",
    "libpeermem_preload.so",
];
/// As a shell's.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
#[group(id = "run")]
pub struct Options {
    /// The program
    program: OsString,
    /// Its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn library() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot tell where the command is installed")?;
    let places = LIBRARY.map(|place| command.with_file_name(place));
    let library = places.iter().find_map(|place| place.canonicalize().ok());
    let library = library
        .with_context(|| format!("{} is missing; install peermem again", places[0].display()))?;
    ensure!(
        !library.to_string_lossy().contains([' ', ':']),
        "LD_PRELOAD cannot name {}, as it has a space or a colon; install peermem elsewhere",
        library.display()
    );
    Ok(library)
}

/// The program takes this process's place, so its exit status and signals are the caller's to see.
/// This returns only if it could not be started.
pub fn run(Options { program, arguments }: &Options) -> Result<ExitCode> {
    // Ours comes last, since it calls libibverbs directly.
    let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
    if !preload.is_empty() {
        preload.push(":");
    }
    preload.push(library()?);
    if let Some(why) = loader::obstacle(program) {
        output::note(&format!(
            "peermem: {program:?} runs without the preload library, as {why}"
        ));
    }
    let mut command = Command::new(program);
    command.args(arguments).env("LD_PRELOAD", preload);
    command.envs(defaults::to_change());
    inherited::restore_for(&mut command);
    let error = command.exec();
    output::note(&format!("peermem: cannot run {program:?}: {error}"));
    Ok(ExitCode::from(match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    }))
}
