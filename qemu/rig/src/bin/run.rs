// SPDX-License-Identifier: MIT OR Apache-2.0

//! The program behind `qemu/run`.

use anyhow::Result;
use clap::Parser;
use peermem_rig::{
    Arch, Build, Guest, Image, Kernel, Machine, Means, NicKind, Profile, Route, Series,
    default_series,
};
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

/// Tells a failure of the rig or the kernel from most of a command's own, as `timeout` does.
const RIG_FAILED: u8 = 125;
const COMMAND_SECONDS: u64 = 1800;
const TERMINAL_SHELL: [&str; 3] = [
    "sh",
    "-c",
    "exec setsid --ctty --wait bash <>/dev/hvc0 >&0 2>&0",
];

/// Builds what is stale, boots a guest and runs COMMAND in it as root.
///
/// The exit status is COMMAND's, or 125 if the kernel warned, the deadline passed or the guest
/// stopped.
#[derive(Parser)]
#[command(name = "qemu/run", bin_name = "qemu/run")]
struct Options {
    /// amd64 or arm64
    #[arg(long, default_value_t = Arch::current())]
    arch: Arch,
    /// distro (Debian's, with the patched RDMA modules), stock (Debian's) or debug
    #[arg(long, default_value = "distro")]
    kernel: Kernel,
    /// 7.3, 7.3-rt, 7.3-as-7.0, 6.12, 6.12-16k or 6.1 [default: 7.3, or 6.12 on arm64 and once Debian has dropped 7.3]
    #[arg(long)]
    series: Option<Series>,
    /// standard, iommu-off, iommu-passthrough, iommu-lazy, bounce, no-p2p, no-cma, numa or non-coherent
    #[arg(long, default_value = "standard", value_parser = single_machine)]
    machine: Profile,
    /// rxe (soft-RoCE) or connectx (an emulated card under the kernel's mlx5)
    #[arg(long, default_value = "rxe")]
    nic: NicKind,
    /// peer or dma-buf [default: peer, or dma-buf for a ConnectX whose driver has no patches]
    #[arg(long)]
    route: Option<Route>,
    /// Use one CPU whose clock counts instructions
    #[arg(long)]
    icount: bool,
    /// Build the guest's programs with optimisation
    #[arg(long)]
    release: bool,
    /// Mount DIR, writable, at /share
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
    /// Add a word to the kernel's command line
    #[arg(long, value_name = "WORD")]
    append: Vec<String>,
    /// The deadline for COMMAND [default: 1800, and none for a shell]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Boot this tree below the checkout, with the kernel that was last installed there, and do not load peermem
    #[arg(
        long,
        value_name = "DIR",
        requires = "series",
        conflicts_with = "kernel"
    )]
    root: Option<PathBuf>,
    /// Print the kernel's log and QEMU's at the end
    #[arg(long)]
    log: bool,
    /// What to run [default: a shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

fn single_machine(name: &str) -> Result<Profile> {
    let profile = name.parse()?;
    anyhow::ensure!(profile != Profile::Pair, "qemu/run boots one guest");
    Ok(profile)
}

fn run(options: Options) -> Result<i32> {
    // The script has picked the sysroot by this option.
    anyhow::ensure!(
        options.arch == Arch::current(),
        "this sysroot is for {}",
        Arch::current()
    );
    let at_terminal = io::stdin().is_terminal();
    let wants_shell = options.command.is_empty();
    let mut machine = Machine {
        icount: options.icount,
        share: options.share,
        load_peermem: options.root.is_none(),
        terminal: wants_shell && at_terminal,
        ..options.machine.into()
    };
    machine.kernel_args.extend(options.append);
    let build = if options.release {
        Build::Release
    } else {
        Build::Dev
    };
    let series = options.series.map_or_else(default_series, Ok)?;
    if let Some(means) = options.machine.needs().filter(|&means| !series.has(means)) {
        anyhow::bail!("the machine {} needs {means}", options.machine);
    }
    let has_patched_mlx5 =
        options.kernel != Kernel::Stock && options.root.is_none() && series.has(Means::PeerMlx5);
    let route = options.route.unwrap_or(match options.nic {
        NicKind::ConnectX if !has_patched_mlx5 => Route::DmaBuf,
        _ => Route::Peer,
    });
    let image = match &options.root {
        Some(root) => Image::of_tree(series, root),
        None => Image::of_series(series, options.kernel, build),
    };
    let image = image?.with_nic(options.nic, route)?;
    let guest = Guest::boot(&image, &machine)?;

    let process = match (wants_shell, at_terminal) {
        (true, true) => guest.spawn(&TERMINAL_SHELL),
        (true, false) => guest.spawn(&["bash"]),
        (false, _) => guest.spawn(&options.command),
    }?;
    if at_terminal {
        process.feed(io::empty());
    } else {
        process.feed(io::stdin());
    }
    let seconds = options.timeout.unwrap_or(if wants_shell {
        u64::MAX
    } else {
        COMMAND_SECONDS
    });
    let status = process.relay(
        Duration::from_secs(seconds),
        &mut io::stdout(),
        &mut io::stderr(),
    );
    let health = guest.check_log();
    if options.log {
        eprint!("{}{}", guest.log(), guest.qemu_log());
    }
    health.and(status)
}

fn main() -> ExitCode {
    match run(Options::parse()) {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) => {
            eprintln!("qemu/run: {error:#}");
            ExitCode::from(RIG_FAILED)
        }
    }
}
