// SPDX-License-Identifier: MIT OR Apache-2.0

//! The benchmark. It reads only the clock, which counts instructions under `qemu/run --icount`.

mod bench;
mod case;
mod cases;
mod chart;
mod exporters;
mod memory;
mod meter;
mod plan;
mod profile;
mod report;

use anyhow::{Context, Result, ensure};
use bench::{Bench, Hardware};
use case::Case;
use clap::Parser;
use meter::Meter;
use plan::{Row, Setup};
use report::{Figures, abbreviated};
use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// Measures peermem beside its baselines, as root, once for each kernel and NIC. A last run without
/// --setup prints the table, and writes bench.json and a chart.
///
/// That fails if a row was not measured or its bytes were wrong, but not if it misses its target.
#[derive(Parser)]
struct Options {
    /// Measure what needs this kernel and NIC, and add it to bench-figures.json
    #[arg(long)]
    setup: Option<Setup>,
    #[command(flatten)]
    hardware: Hardware,
    /// The directory for the results
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Say that the clock counts instructions
    #[arg(long)]
    instructions: bool,
    /// Take the median of this many rounds
    #[arg(long, value_name = "N", default_value = "5")]
    rounds: NonZeroUsize,
    /// Print where each case spends its time. This inflates the figures
    #[arg(long)]
    profile: bool,
    /// Print each row with its setup and its baseline, and measure nothing
    #[arg(long)]
    list: bool,
    /// Measure this one case of those rows, and print its figure
    #[arg(long, hide = true)]
    only: Option<String>,
    /// Take only the rows whose name contains one of these
    names: Vec<String>,
}

fn write_json(path: &Path, value: impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(&value)? + "\n";
    fs::write(path, text).with_context(|| format!("writing {path:?}"))
}

fn cases_of(rows: &[Row], setup: Setup) -> Vec<Case> {
    let mut cases = Vec::new();
    for (its_setup, case) in rows.iter().flat_map(Row::measurements) {
        if its_setup == setup && !cases.contains(&case) {
            cases.push(case);
        }
    }
    cases
}

fn measure(bench: &Bench, cases: Vec<Case>, figures: &mut Figures) {
    for case in cases {
        let (name, outcome) = (case.to_string(), cases::measure(bench, case));
        bench.meter.print_profile(&name);
        match &outcome {
            Ok(figure) => {
                let (total, deferred) = (abbreviated(figure.total), abbreviated(figure.deferred));
                eprintln!("{name:28} {total:>7}, of which deferred {deferred}");
            }
            Err(error) => eprintln!("{name:28} FAILED: {error:#}"),
        }
        figures.set((bench.setup, case), outcome.ok());
    }
}

fn conclude(options: &Options, rows: &[Row], figures: &Figures) -> Result<()> {
    let unit = match options.instructions {
        true => "Instructions",
        false => "Nanoseconds",
    };
    println!("\n{unit} for one operation, but for the rows that count bytes and mappings:\n");
    report::print_table(rows, figures);
    let verdicts: Vec<_> = rows.iter().map(|row| figures.verdict(row)).collect();
    write_json(&options.out.join("bench.json"), &verdicts)?;
    let missing = verdicts.iter().filter(|verdict| verdict.ratio.is_none());
    let missing: Vec<_> = missing.map(|verdict| verdict.name).collect();
    ensure!(missing.is_empty(), "not measured: {}", missing.join(", "));
    if options.names.is_empty() {
        chart::draw(figures, unit, &options.out.join("bench.svg"))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let options = Options::parse();
    let rows = plan::pick(&options.names)?;
    if options.list {
        for row in rows {
            let all: Vec<_> = row.measurements().map(report::key).collect();
            println!("{:28} {}", row.name, all.join(" "));
        }
        return Ok(());
    }
    let file = options.out.join("bench-figures.json");
    let mut figures = Figures::read(&file)?;
    let Some(setup) = options.setup else {
        return conclude(&options, &rows, &figures);
    };
    let meter = Meter::new(options.rounds.get(), options.profile)?;
    let (bench, cases) = (
        Bench::new(setup, options.hardware, meter)?,
        cases_of(&rows, setup),
    );
    if let Some(name) = options.only {
        let case = cases.into_iter().find(|case| case.to_string() == name);
        let figure = cases::measure_alone(&bench, case.context("no such case")?)?;
        bench.meter.print_profile(&name);
        return Ok(serde_json::to_writer(std::io::stdout(), &figure)?);
    }
    measure(&bench, cases, &mut figures);
    write_json(&file, &figures)
}
