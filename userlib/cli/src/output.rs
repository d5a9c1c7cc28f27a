// SPDX-License-Identifier: MIT OR Apache-2.0

//! Text and JSON output.

use std::io::{self, Write};

use anyhow::Context;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

impl Format {
    /// Prints a report as one line of JSON, or as the lines that `text` makes.
    pub fn print(
        self,
        report: &impl Serialize,
        text: impl FnOnce() -> Vec<String>,
    ) -> anyhow::Result<()> {
        let lines = if self.json {
            vec![serde_json::to_string(report)?]
        } else {
            text().iter().map(|line| printable(line)).collect()
        };
        let text: String = lines.into_iter().map(|line| line + "\n").collect();
        write(text.as_bytes())
    }
}

/// Writes to standard output. `print!` would panic on a full disk.
pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    check_written(io::stdout().write_all(bytes))
}

pub fn check_written(outcome: io::Result<()>) -> anyhow::Result<()> {
    outcome
        .and_then(|()| io::stdout().flush())
        .context("the command ran, but its report cannot be written to standard output")
}

/// Writes a line to standard error. There is nowhere to report that this failed.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Escapes what could command a terminal.
pub fn printable(text: &str) -> String {
    let escape = |character: char| match character {
        '\n' => character.to_string(),
        _ if character.is_control() => character.escape_default().to_string(),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

/// Lines up columns under their headings.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows: Vec<_> = [headings.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [_; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// Addresses are strings in JSON, since many readers round large numbers.
pub fn hex(address: u64) -> String {
    format!("{address:#x}")
}
