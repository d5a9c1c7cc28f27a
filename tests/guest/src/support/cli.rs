// SPDX-License-Identifier: MIT OR Apache-2.0

//! Running the `peermem` command and other programs as a user would.

use super::run;
use anyhow::{Context, Result, ensure};
use peermem::Control;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

fn words(line: &str) -> Vec<&str> {
    ["peermem"].into_iter().chain(line.split(' ')).collect()
}

/// Runs `peermem LINE`, which must succeed.
pub fn text(line: &str) -> Result<String> {
    run(&words(line))
}

/// Runs `peermem LINE --json`, whose report must agree with its exit status.
pub fn json(line: &str) -> Result<Value> {
    let output = Command::new("peermem")
        .args(&words(line)[1..])
        .arg("--json")
        .output()?;
    let report: Value = serde_json::from_slice(&output.stdout)
        .with_context(|| format!("{line}: {}", String::from_utf8_lossy(&output.stderr)))?;
    let good = report["healthy"] != false && report["passed"] != false;
    assert_eq!(output.status.success(), good, "{report:#}");
    Ok(report)
}

/// Runs `peermem LINE`, which must fail with a clean message that has each of `phrases`.
#[track_caller]
pub fn fails(line: &str, phrases: &[&str]) -> Result<()> {
    let output = Command::new("peermem").args(&words(line)[1..]).output()?;
    let message = String::from_utf8(output.stderr)?;
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{line:?}: {}",
        output.status
    );
    assert!(
        !message.contains(|c: char| c.is_control() && c != '\n'),
        "{message:?}"
    );
    assert_says(message, phrases);
    Ok(())
}

#[track_caller]
pub fn assert_says(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in: {text}");
    }
}

/// Removes every published region on drop.
#[must_use]
pub struct Names;

impl Drop for Names {
    fn drop(&mut self) {
        let Ok(control) = Control::open() else { return };
        for name in control
            .regions()
            .into_iter()
            .flatten()
            .filter_map(|info| info.name)
        {
            let _ = control.unpublish(&name);
        }
    }
}

/// A program in the background, whose output and errors are read line by line.
pub struct Background {
    child: Child,
    output: BufReader<std::fs::File>,
}

impl Background {
    pub fn start(command: &[&str]) -> Result<Self> {
        let (reader, writer) = nix::unistd::pipe2(nix::fcntl::OFlag::O_CLOEXEC)?;
        let mut program = Command::new(command[0]);
        let child = program
            .args(&command[1..])
            .stderr(writer.try_clone()?)
            .stdout(writer)
            .spawn()?;
        Ok(Self {
            child,
            output: BufReader::new(reader.into()),
        })
    }

    pub fn line(&mut self) -> Result<String> {
        Ok((&mut self.output)
            .lines()
            .next()
            .context("the program has ended")??)
    }

    pub fn kill(mut self) -> Result<()> {
        self.child.kill()?;
        Ok(self.child.wait().map(drop)?)
    }

    /// Waits for success, and returns the rest of the output.
    pub fn finish(mut self) -> Result<String> {
        let rest = std::io::read_to_string(&mut self.output)?;
        ensure!(self.child.wait()?.success(), "the program failed: {rest}");
        Ok(rest)
    }
}

/// The shell commands of a page of the manual that have `phrase` in them.
pub fn recipe(page: &str, phrase: &str) -> Result<String> {
    let text = super::read_text(format!("/src/docs/{page}.md"))?;
    let blocks = text.split("```sh\n").skip(1);
    let mut scripts = blocks.filter_map(|rest| rest.split("```").next());
    let found = scripts.find(|script| script.contains(phrase));
    Ok(found.context("the page has no such recipe")?.into())
}
