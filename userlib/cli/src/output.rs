// SPDX-License-Identifier: MIT OR Apache-2.0

//! Text and JSON output.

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
        if self.json {
            println!("{}", serde_json::to_string(report)?);
        } else {
            text()
                .iter()
                .for_each(|line| println!("{}", printable(line)));
        }
        Ok(())
    }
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
