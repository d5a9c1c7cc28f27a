// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the workspace's Cargo tests, and runs each in a process of its own.
//!
//! For arm64 they are the libraries' unit tests, under emulation. The rest test the host's tools.

use crate::report::Report;
use anyhow::{Context, Result, anyhow};
use peermem_rig::{Arch, step};
use serde_json::Value;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

const DEADLINE: &str = "20m";

pub struct Test {
    pub name: String,
    command: Command,
}

impl Test {
    fn new(name: String, directory: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new("timeout");
        command
            .args(["--verbose", "--foreground", DEADLINE])
            .args(arguments);
        command.current_dir(directory).stdin(Stdio::null());
        Self { name, command }
    }

    pub fn run(&mut self, report: &mut Report) {
        let start = Instant::now();
        let (verdict, output) = match self.command.output() {
            Ok(output) => {
                let text =
                    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
                let passed = output.status.success() && text.contains("test result: ok");
                (
                    passed
                        .then_some(())
                        .ok_or_else(|| anyhow!("{}", output.status)),
                    text,
                )
            }
            Err(error) => (Err(error.into()), String::new()),
        };
        report.record(&self.name, start, verdict, &output);
    }
}

fn tests_of(artifact: &Value, executable: &str) -> Result<Vec<Test>> {
    let suite = artifact["target"]["name"]
        .as_str()
        .context("a target has a name")?;
    let manifest = artifact["manifest_path"]
        .as_str()
        .context("a package has a manifest")?;
    let directory = Path::new(manifest).with_file_name("");
    let program = Vec::from_iter(Arch::current().emulator().into_iter().chain([executable]));
    let listing = step::capture(
        Command::new("env")
            .args(&program)
            .args(["--list", "--format=terse"]),
    )?;
    let names = listing
        .lines()
        .filter_map(|line| line.strip_suffix(": test"));
    let test = |name| {
        let arguments = [&program[..], &["--include-ignored", "--exact", name]].concat();
        Test::new(format!("host::{suite}::{name}"), &directory, &arguments)
    };
    Ok(names.map(test).collect())
}

pub fn list() -> Result<Vec<Test>> {
    let cross_target = Arch::current().cross_target();
    let mut build = vec!["test", "--no-run"];
    if let Some(target) = cross_target {
        build.extend(["--lib", "--target", target]);
        // Cargo builds a macro's tests for the host, whatever the target.
        build.extend(["--workspace", "--exclude=peermem-harness-macros"]);
    }
    step::run(
        "Building the host's tests",
        Command::new("cargo").args(&build),
    )?;
    let artifacts = step::capture(
        Command::new("cargo")
            .args(&build)
            .arg("--message-format=json"),
    )?;
    let mut tests = Vec::new();
    for line in artifacts.lines() {
        let artifact: Value = serde_json::from_str(line)?;
        if let (Some(executable), Some(true)) = (
            artifact["executable"].as_str(),
            artifact["profile"]["test"].as_bool(),
        ) {
            tests.extend(tests_of(&artifact, executable)?);
        }
    }
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    if cross_target.is_some() {
        eprintln!("The tests of the scripts and the documentation's examples run only for amd64.");
        return Ok(tests);
    }
    let examples = ["cargo", "test", "--doc"];
    tests.push(Test::new(
        "host::documentation_examples".into(),
        Path::new("."),
        &examples,
    ));
    Ok(tests)
}
