// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs build commands: quiet when quick, with progress when slow, and with the log on failure.

use anyhow::{Context, Result, bail, ensure};
use std::io::{BufRead, BufReader, IsTerminal, stderr};
use std::os::fd::OwnedFd;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// A step that ends sooner than this is not mentioned.
const QUIET: Duration = Duration::from_secs(2);
const LINES_ON_FAILURE: usize = 150;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    status: ExitStatus,
    message: String,
}

/// Builds a [`Command`](std::process::Command) from a program and arguments of mixed types.
#[macro_export]
macro_rules! command {
    ($program:expr $(, $argument:expr)* $(,)?) => {
        &mut *::std::process::Command::new($program)$(.arg($argument))*
    };
}

/// Runs a command that may take long. `title` says what it does.
pub fn run(title: &str, command: &mut Command) -> Result<()> {
    let (reader, writer): (OwnedFd, OwnedFd) = nix::unistd::pipe2(nix::fcntl::OFlag::O_CLOEXEC)?;
    let spawned = command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn();
    // The command keeps our copies of the pipe, which would never end.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = spawned.with_context(|| format!("starting {command:?}"))?;

    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(std::fs::File::from(reader))
            .split(b'\n')
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
    });
    let interval = Duration::from_secs(if stderr().is_terminal() { 15 } else { 60 });
    let (start, mut next_report) = (Instant::now(), QUIET);
    let mut log: Vec<String> = Vec::new();
    loop {
        match lines.recv_timeout(next_report.saturating_sub(start.elapsed())) {
            Ok(line) => log.push(line),
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) if next_report == QUIET => {
                eprintln!("{title}");
                next_report = interval;
            }
            Err(RecvTimeoutError::Timeout) => {
                let latest = log.last().map_or("", |line| line.trim());
                eprintln!("  {:>4} s  {latest:.70}", next_report.as_secs());
                next_report += interval;
            }
        }
    }
    let status = child.wait()?;
    if !status.success() {
        let tail = log[log.len().saturating_sub(LINES_ON_FAILURE)..].join("\n");
        let message = format!("{title}: {command:?} failed with {status}\n{tail}");
        bail!(Failure { status, message });
    }
    Ok(())
}

/// The exit code of the command that made [`run`] fail with `error`.
pub fn exit_code(error: &anyhow::Error) -> Option<i32> {
    error.downcast_ref::<Failure>()?.status.code()
}

/// Runs a quick command and returns what it printed.
pub fn capture(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("starting {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed with {}\n{complaint}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}
