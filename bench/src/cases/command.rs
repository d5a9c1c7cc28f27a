// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command, among many published regions.

use crate::bench::Bench;
use crate::case::Command;
use crate::meter::Figure;
use anyhow::{Result, ensure};
use std::io::Write;
use std::process;

fn run(command: Command, arguments: &[&str]) -> Result<()> {
    let mut peermem = process::Command::new("peermem");
    let output = peermem.arg(command.to_string()).args(arguments).output()?;
    let (status, errors) = (output.status, String::from_utf8_lossy(&output.stderr));
    ensure!(status.success(), "{command} ended with {status}: {errors}");
    Ok(())
}

/// The cost of one call, divided by the number of regions.
pub fn among(bench: &Bench, command: Command, regions: usize) -> Result<Figure> {
    let names: Vec<_> = (0..regions).map(|it| format!("bench{it}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut file = tempfile::NamedTempFile::new()?;
    writeln!(file, "version = 1")?;
    for name in &names {
        writeln!(file, "[[region]]\nname = \"{name}\"\nhost = \"4K\"")?;
    }
    let path = file.path().to_string_lossy();
    let call = |command| match command {
        Command::Apply => run(command, &[&path]),
        Command::Show => run(command, &[names[regions / 2]]),
        Command::Remove => run(command, &names),
        Command::List | Command::Doctor => run(command, &[]),
    };
    let unless_timed = |other| {
        if other == command {
            Ok(())
        } else {
            call(other)
        }
    };
    let timed = || bench.meter.without_waits(regions, || call(command));
    if matches!(command, Command::Apply | Command::Remove) {
        return bench.meter.median(|| {
            unless_timed(Command::Apply)?;
            let figure = timed();
            unless_timed(Command::Remove).and(figure)
        });
    }
    call(Command::Apply)?;
    let figure = bench.meter.median(timed);
    call(Command::Remove).and(figure)
}
