// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the guest tests, for `make test`, `make test-debug` and `make test-all`.

mod guest;
mod report;

use anyhow::{Context, Result, bail};
use clap::Parser;
use guest::Target;
use peermem_rig::{Arch, Kernel, NicKind, Route, Series, default_series};
use report::Report;
use std::process::ExitCode;

/// Runs tests in guests.
#[derive(Parser)]
struct Options {
    /// Run the guest tests of this kernel
    #[arg(long = "kernel", value_name = "KERNEL")]
    kernels: Vec<Kernel>,
    /// 7.3, 7.3-rt, 7.3-as-7.0, 6.12, 6.12-16k or 6.1 [default: 7.3, or 6.12 on arm64 and once Debian has dropped 7.3]
    #[arg(long)]
    series: Option<Series>,
    /// Run only the guest tests of this NIC: rxe or connectx
    #[arg(long)]
    nic: Option<NicKind>,
    /// Run only the guest tests of this route: peer or dma-buf
    #[arg(long)]
    route: Option<Route>,
    /// Run the guest tests of every kernel of every series
    #[arg(long, conflicts_with_all = ["kernels", "series"])]
    every_kernel: bool,
    /// Fail unless exactly this many tests cannot run on their series
    #[arg(long, value_name = "N")]
    cannot_run: Option<usize>,
    /// Include the tests that the debug kernel runs only on demand
    #[arg(long)]
    all: bool,
    /// Show the output of tests that pass
    #[arg(long)]
    verbose: bool,
    /// Show the output of guest tests as it comes
    #[arg(long)]
    live: bool,
    /// Set a variable for the guest tests
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Give each guest test this deadline instead of its own
    #[arg(long)]
    seconds: Option<u64>,
    /// Name the tests without running them
    #[arg(long)]
    list: bool,
    /// Run only the tests whose names contain one of these
    names: Vec<String>,
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

impl Options {
    fn targets(&self) -> Result<Vec<Target>> {
        let routes = self
            .route
            .map_or(vec![Route::Peer, Route::DmaBuf], |only| vec![only]);
        let nics = self
            .nic
            .map_or(vec![NicKind::Rxe, NicKind::ConnectX], |only| vec![only]);
        let of = |series, kernels: &[Kernel]| {
            let mut targets = Vec::new();
            for &kernel in kernels {
                for &nic in &nics {
                    targets.extend(routes.iter().map(|&route| Target {
                        series,
                        kernel,
                        nic,
                        route,
                    }));
                }
            }
            targets
        };
        let newest = self.series.map_or_else(default_series, Ok)?;
        if !self.every_kernel {
            return Ok(of(newest, &self.kernels));
        }
        let all = Arch::current().series().iter().copied();
        // The other builds of 7.3 sort after it, and run only when they are named.
        Ok(all
            .filter(|&series| series.version() <= newest && series <= Series::Linux7_3)
            .flat_map(|series| of(series, series.kernels()))
            .collect())
    }

    fn picks(&self, test: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| test.contains(name))
    }

    fn unmatched(&self, tests: &[&str]) -> Option<&String> {
        self.names
            .iter()
            .find(|&name| !tests.iter().any(|test| test.contains(name)))
    }
}

fn run(options: &Options) -> Result<bool> {
    let targets = options.targets()?;
    let series = targets.first().map(|target| target.series);
    let mut guest_tests = guest::list(series.map_or_else(default_series, Ok)?)?;
    guest_tests.retain(|test| {
        options.picks(&test.name)
            && targets
                .iter()
                .any(|target| test.is_for(target.kernel, target.nic, target.route))
    });
    let picked: Vec<&str> = guest_tests.iter().map(|test| test.name.as_str()).collect();

    if let Some(name) = options.unmatched(&picked) {
        bail!("no test of this run has `{name}` in its name");
    }
    if options.list {
        println!("{}", picked.join("\n"));
        return Ok(true);
    }

    let mut report = Report::new(options.verbose);
    for target in targets {
        guest::run(target, &guest_tests, options, &mut report)?;
    }
    Ok(report.conclude(options.cannot_run))
}

fn main() -> Result<ExitCode> {
    Ok(if run(&Options::parse())? {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
