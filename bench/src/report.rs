// SPDX-License-Identifier: MIT OR Apache-2.0

//! The table, and its JSON.

use crate::meter::Figure;
use crate::plan::{Measurement, Row};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::{fs, path::Path};

/// By their [`key`]. One that has failed is `None`.
#[derive(Default, Serialize, Deserialize)]
pub struct Figures(BTreeMap<String, Option<Figure>>);

/// `ratio` is null for a row that could not be measured, and `target` for one that only reports.
#[derive(Serialize)]
pub struct Verdict<'a> {
    pub name: &'a str,
    pub ratio: Option<f64>,
    target: Option<f64>,
    met: Option<bool>,
}

pub fn key((setup, case): Measurement) -> String {
    format!("{setup}/{case}")
}

impl Figures {
    pub fn read(path: &Path) -> Result<Self> {
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            text => serde_json::from_slice(&text?).with_context(|| format!("reading {path:?}")),
        }
    }

    pub fn set(&mut self, measurement: Measurement, figure: Option<Figure>) {
        self.0.insert(key(measurement), figure);
    }

    pub fn cost(&self, measurement: Measurement) -> Option<f64> {
        Some(self.0.get(&key(measurement))?.as_ref()?.total)
    }

    fn baseline(&self, row: &Row) -> Measurement {
        // One that could not be measured might have been the cheapest.
        let all = row.baselines.iter().copied();
        all.min_by_key(|&it| self.cost(it).map(|cost| cost as u64))
            .expect("a row has a baseline")
    }

    pub fn verdict<'a>(&self, row: &'a Row) -> Verdict<'a> {
        let ratio = self.cost(row.subject).zip(self.cost(self.baseline(row)));
        let ratio = ratio.map(|(cost, baseline)| cost / baseline);
        let is_within = |target| ratio.is_some_and(|ratio| ratio <= target);
        Verdict {
            name: &row.name,
            ratio,
            target: row.target,
            met: row.target.map(is_within),
        }
    }
}

/// Three significant digits.
fn rounded(value: f64) -> String {
    let magnitude = if value > 0.0 { value.log10() } else { 2.0 };
    let decimals = (2.0 - magnitude.floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

pub fn abbreviated(value: f64) -> String {
    match value {
        1e6.. => format!("{} M", rounded(value / 1e6)),
        1e4.. => format!("{} k", rounded(value / 1e3)),
        _ => format!("{value:.0}"),
    }
}

fn print_line(cells: [&str; 7]) {
    let [name, cost, baseline_name, baseline, ratio, target, met] = cells;
    println!(
        "| {name:27} | {cost:>7} | {baseline_name:33} | {baseline:>7} | {ratio:>8} | {target:>6} | {met:3} |"
    );
}

/// Prints it as Markdown.
pub fn print_table(rows: &[Row], figures: &Figures) {
    print_line(["Row", "Cost", "Baseline", "Cost", "Ratio", "Target", "Met"]);
    print_line(["---", "--:", "---", "--:", "--:", "--:", "---"]);
    let cost = |it| figures.cost(it).map_or("?".into(), abbreviated);
    let (mut met, mut targets) = (0, 0);
    for row in rows {
        let (verdict, baseline) = (figures.verdict(row), figures.baseline(row));
        print_line([
            &row.name,
            &cost(row.subject),
            &key(baseline),
            &cost(baseline),
            &verdict.ratio.map_or("?".into(), rounded),
            &row.target
                .map_or(String::new(), |target| target.to_string()),
            verdict.met.map_or("", |met| if met { "yes" } else { "NO" }),
        ]);
        met += usize::from(verdict.met == Some(true));
        targets += usize::from(verdict.met.is_some());
    }
    println!("\n{met} of {targets} targets met");
}
