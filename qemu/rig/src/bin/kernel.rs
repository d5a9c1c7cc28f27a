// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells scripts where the rig keeps a kernel.

use clap::{Parser, ValueEnum};
use peermem_rig::{Base, Kernel};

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
    fact: Fact,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let base = Base::obtain(options.kernel)?;
    match options.fact {
        Fact::Kdir => println!("{}", base.kdir.display()),
        Fact::Source => println!("{}", base.source.display()),
        Fact::Release => println!("{}", base.release),
    }
    Ok(())
}
