// SPDX-License-Identifier: MIT OR Apache-2.0

//! The table, and its JSON.

use crate::case::Case;
use crate::meter::Figure;
use crate::plan::Row;
use serde::Serialize;
use std::collections::BTreeMap;

/// By the name of their case.
pub type Figures = BTreeMap<String, Figure>;

/// `ratio` is null for a row that could not be measured, and `target` for one that only reports.
#[derive(Serialize)]
pub struct Verdict<'a> {
    name: &'a str,
    ratio: Option<f64>,
    target: Option<f64>,
    met: Option<bool>,
}

fn baseline(row: &Row, figures: &Figures) -> Case {
    // One that could not be measured might have been the cheapest.
    let cost = |case: &Case| figures.get(&case.to_string()).map(|it| it.total as u64);
    row.baselines
        .iter()
        .copied()
        .min_by_key(cost)
        .expect("a row has a baseline")
}

pub fn verdict<'a>(row: &'a Row, figures: &Figures) -> Verdict<'a> {
    let total = |case: Case| Some(figures.get(&case.to_string())?.total);
    let ratio = total(row.case).zip(total(baseline(row, figures)));
    let ratio = ratio.map(|(cost, baseline)| cost / baseline);
    let is_within = |target| ratio.is_some_and(|ratio| ratio <= target);
    Verdict {
        name: &row.name,
        ratio,
        target: row.target,
        met: row.target.map(is_within),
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
        "| {name:26} | {cost:>7} | {baseline_name:25} | {baseline:>7} | {ratio:>8} | {target:>6} | {met:3} |"
    );
}

/// Prints it as Markdown.
pub fn print_table(rows: &[Row], figures: &Figures) {
    print_line(["Row", "Cost", "Baseline", "Cost", "Ratio", "Target", "Met"]);
    print_line(["---", "--:", "---", "--:", "--:", "--:", "---"]);
    let cost = |case: Case| {
        let figure = figures.get(&case.to_string());
        figure.map_or("?".into(), |figure| abbreviated(figure.total))
    };
    let (mut met, mut targets) = (0, 0);
    for row in rows {
        let verdict = verdict(row, figures);
        print_line([
            &row.name,
            &cost(row.case),
            &baseline(row, figures).to_string(),
            &cost(baseline(row, figures)),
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
