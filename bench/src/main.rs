// SPDX-License-Identifier: MIT OR Apache-2.0

//! The benchmark. It reads only the clock, which counts instructions under `qemu/run --icount`.

mod bench;
mod case;
mod cases;
mod chart;
mod edu;
mod exporters;
mod memory;
mod meter;
mod plan;
mod profile;
mod report;

use anyhow::{Context, Result, anyhow, ensure};
use bench::{Bench, Hardware};
use case::Case;
use clap::Parser;
use meter::Meter;
use report::{Figures, abbreviated};
use std::fs;
use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

const STOCK_FILE: &str = "bench-stock.json";

/// Measures peermem beside its baselines, as root, and writes bench.json and two charts.
///
/// It fails if a row cannot be measured or its bytes are wrong, but not if it misses its target.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    hardware: Hardware,
    /// The directory for the results
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Measure only the baselines of a kernel without the patches, for the next run to read
    #[arg(long)]
    stock: bool,
    /// Say that the clock counts instructions
    #[arg(long)]
    instructions: bool,
    /// Take the median of this many rounds
    #[arg(long, value_name = "N", default_value = "5")]
    rounds: NonZeroUsize,
    /// Print where each case spends its time. This inflates the figures
    #[arg(long)]
    profile: bool,
    /// Print each row and its baseline, and measure nothing
    #[arg(long)]
    list: bool,
    /// Measure this one case of those rows, and print its figure
    #[arg(long, hide = true)]
    only: Option<String>,
    /// Run only the rows whose name contains one of these
    names: Vec<String>,
}

fn is_stock(case: &Case) -> bool {
    matches!(case, Case::RegisterOnStock(_))
}

fn read_stock(path: &Path) -> Result<Figures> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Figures::new()),
        text => serde_json::from_slice(&text?).with_context(|| format!("reading {path:?}")),
    }
}

fn write_json(path: &Path, value: impl serde::Serialize) -> Result<()> {
    let text = serde_json::to_string_pretty(&value)? + "\n";
    fs::write(path, text).with_context(|| format!("writing {path:?}"))
}

/// Measures each case that `figures` lacks, once. Returns the names of those that failed.
fn measure(bench: &Bench, cases: &[Case], on_stock: bool, figures: &mut Figures) -> Vec<String> {
    let mut failed = Vec::new();
    for case in cases {
        let name = case.to_string();
        if figures.contains_key(&name) || failed.contains(&name) {
            continue;
        }
        let outcome = match is_stock(case) && !on_stock {
            true => Err(anyhow!("it needs an earlier run with --stock")),
            false => cases::measure(bench, *case),
        };
        bench.meter.print_profile(&name);
        match outcome {
            Ok(figure) => {
                let (total, deferred) = (abbreviated(figure.total), abbreviated(figure.deferred));
                eprintln!("{name:28} {total:>7}, of which deferred {deferred}");
                figures.insert(name, figure);
            }
            Err(error) => {
                eprintln!("{name:28} FAILED: {error:#}");
                failed.push(name);
            }
        }
    }
    failed
}

fn main() -> Result<()> {
    let options = Options::parse();
    let rows = plan::pick(&options.names)?;
    if options.list {
        for row in rows {
            let baselines: Vec<_> = row.baselines.iter().map(Case::to_string).collect();
            println!("{:28} {}", row.name, baselines.join(" "));
        }
        return Ok(());
    }
    let mut cases: Vec<_> = rows.iter().flat_map(plan::Row::cases).collect();
    let wants_chart = options.names.is_empty();
    if wants_chart {
        // Ahead of the last row, which loads libfabric.
        let last_row = cases.len() - 2;
        cases.splice(last_row..last_row, chart::cases());
    }
    let stock_file = options.out.join(STOCK_FILE);
    let mut figures = if options.stock {
        cases.retain(is_stock);
        Figures::new()
    } else {
        read_stock(&stock_file)?
    };

    let meter = Meter::new(options.rounds.get(), options.profile)?;
    let bench = Bench::new(options.hardware, meter)?;
    if let Some(name) = options.only {
        let case = cases.into_iter().find(|case| case.to_string() == name);
        let figure = cases::measure_alone(&bench, case.context("no such case")?)?;
        bench.meter.print_profile(&name);
        return Ok(serde_json::to_writer(std::io::stdout(), &figure)?);
    }
    let failed = measure(&bench, &cases, options.stock, &mut figures);

    if options.stock {
        write_json(&stock_file, &figures)?;
    } else {
        let unit = match options.instructions {
            true => "Instructions",
            false => "Nanoseconds",
        };
        println!("\n{unit} for one operation, but for the rows that count bytes and mappings:\n");
        report::print_table(&rows, &figures);
        let verdicts: Vec<_> = rows
            .iter()
            .map(|row| report::verdict(row, &figures))
            .collect();
        write_json(&options.out.join("bench.json"), verdicts)?;
        if wants_chart && failed.is_empty() {
            chart::draw(&figures, unit, &options.out.join("bench.svg"))?;
            chart::draw_peers(&figures, unit, &options.out.join("bench-peers.svg"))?;
        }
    }
    ensure!(failed.is_empty(), "not measured: {}", failed.join(", "));
    Ok(())
}
