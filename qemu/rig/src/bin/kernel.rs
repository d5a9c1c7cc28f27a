// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells scripts where the rig keeps a kernel.

use clap::{Parser, ValueEnum};
use peermem_rig::{Base, Kernel, Series, default_series};

#[derive(Clone, ValueEnum)]
enum Fact {
    /// The directory that external modules build against
    Kdir,
    /// The unpatched source
    Source,
    /// What `uname -r` prints
    Release,
}

/// Builds a kernel if the cache lacks it, and prints one fact about it.
#[derive(Parser)]
struct Options {
    /// distro, stock or debug
    #[arg(long, default_value = "distro")]
    kernel: Kernel,
    /// 7.3, 7.3-rt, 7.3-as-7.0, 6.12, 6.12-16k or 6.1 [default: 7.3, or 6.12 on arm64 and once Debian has dropped 7.3]
    #[arg(long)]
    series: Option<Series>,
    fact: Fact,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let series = options.series.map_or_else(default_series, Ok)?;
    let base = Base::obtain(series, options.kernel)?;
    match options.fact {
        Fact::Kdir => println!("{}", base.kdir.display()),
        Fact::Source => println!("{}", base.source.display()),
        Fact::Release => println!("{}", base.release),
    }
    Ok(())
}
