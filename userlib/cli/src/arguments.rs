// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command line. Its comments are the words of `--help` and of the man pages.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use peermem::PciAddress;

use crate::{
    apply, attach, doctor, output::Format, record, run, selftest, spec::Spec, values, watch,
};

macro_rules! example {
    ($($line:literal),+) => {
        concat!("Example:", $("\n  ", $line),+)
    };
}

pub fn example_lines(command: &clap::Command) -> Vec<String> {
    let text = command.get_after_help().map(ToString::to_string);
    let text = text.unwrap_or_default();
    text.lines()
        .skip(1)
        .map(|line| line.trim().into())
        .collect()
}

/// Give RDMA NICs revocable access to PCIe BARs, CMA and driver buffers
///
/// peermem makes regions of memory that an RDMA NIC can read and write with no copy, publishes them as
/// device nodes, and takes them back. Any program that may open /dev/peermem-NAME can map it and pass
/// the mapping to ibv_reg_mr, or read and write it as a file.
///
/// A size is a number of bytes such as 4096 or 0x1000, or has a binary unit such as 64M, 64MiB or 1.5G.
/// A BDF is a PCI address, with or without its domain.
#[derive(Parser)]
#[command(name = "peermem", version)]
#[command(after_help = example!(
    "peermem create cam --cma 64M",
    "ib_write_bw --mmap=/dev/peermem-cam",
    "dd if=/dev/peermem-cam of=frame.raw bs=1M",
    "peermem remove cam"
))]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a region and publish it as /dev/peermem-NAME
    ///
    /// Give one of --cma, --host, --bar and --phys. Sizes and offsets must be whole pages.
    #[command(after_help = example!(
        "peermem create cam --cma 64M --numa-node 3b:00.0",
        "peermem create results --bar 3b:00.0:2:1M:64K --group video"
    ))]
    Create(Spec),
    /// Make the regions of a TOML file, all or none
    ///
    /// The file starts with `version = 1`, and has a [[region]] table for each region. Its keys are
    /// `name` and the options of create. A region that exists as described is left alone; one that
    /// differs or is revoked is an error.
    #[command(after_help = example!("peermem apply --replace /etc/peermem/regions.toml"))]
    Apply(apply::Options),
    /// Put a fresh region like the revoked one behind the same node
    ///
    /// Old handles, mappings and MRs stay dead.
    #[command(after_help = example!("peermem revoke cam", "peermem renew cam"))]
    Renew {
        /// A published region that is no longer live
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Cut off every NIC and mapping from a region, and keep its name
    ///
    /// While a dma-buf that was exported as pinned is open, a card is attached that no IOMMU can cut
    /// off, or a disk is reading or writing it, the command fails and changes nothing.
    #[command(group = clap::ArgGroup::new("region").required(true))]
    #[command(after_help = example!("peermem revoke cam", "peermem revoke --device 3b:00.0"))]
    Revoke {
        /// A published region
        #[arg(group = "region", value_parser = values::name)]
        name: Option<String>,
        /// Any region or adopted range, by its id in `peermem list`
        #[arg(long, group = "region")]
        id: Option<u64>,
        /// All regions and adopted ranges of a device, which then gets no new ones until `admit`
        #[arg(long, group = "region", value_name = "BDF", conflicts_with = "force")]
        device: Option<PciAddress>,
        /// Stop all that can be stopped even if the region is pinned, and say what is left
        ///
        /// Whatever pins it can still reach the memory, so that stays allocated, and the region stays
        /// in the state `revoking` until the last has let go. The exit status is 0.
        #[arg(long)]
        force: bool,
    },
    /// Let a device be used again after `revoke --device`
    #[command(after_help = example!("peermem admit 3b:00.0"))]
    Admit {
        /// The device's PCI address
        device: PciAddress,
    },
    /// Revoke regions and remove their names
    #[command(after_help = example!("peermem remove cam results"))]
    Remove {
        /// Published regions
        #[arg(required = true, value_name = "NAME", value_parser = values::name)]
        names: Vec<String>,
        /// Stop all that can be stopped even if a region is pinned, and say what is left
        #[arg(long)]
        force: bool,
    },
    /// Map a region for a PCI card, and print the addresses to program into it
    ///
    /// The card must be bound to peermem, or to a driver that uses the kernel's DMA API. It keeps the
    /// addresses until it is detached, unbound or removed. Attaching again prints them again.
    #[command(after_help = example!("peermem attach ring 3b:00.0 --take-device --address-bits 64"))]
    Attach(attach::Attach),
    /// End an attachment
    ///
    /// The card may still use its addresses, so they are held back until it is reset, loses its driver,
    /// or you say with --stopped that it has stopped.
    #[command(after_help = example!("peermem detach ring 3b:00.0", "peermem detach --id 7 3b:00.0"))]
    Detach(attach::Detach),
    /// Return a device that --take-device took to its usual driver
    ///
    /// It must have no live region and no attachment. This also repairs a device whose --take-device
    /// was killed half way.
    #[command(after_help = example!("peermem give-back 3b:00.0"))]
    GiveBack {
        /// The device's PCI address
        device: PciAddress,
    },
    /// Write a region to a disk, with no copy
    ///
    /// It pins the region meanwhile, so a user other than root needs a region with --allow-pin.
    #[command(after_help = example!("peermem save frames /data/frames.raw"))]
    Save(record::Options),
    /// Read a file into a region, with no copy
    #[command(after_help = example!("peermem load frames /data/frames.raw --offset 1M"))]
    Load(record::Options),
    /// Run a program so that its ibv_reg_mr works on this memory, on either route
    ///
    /// With PEERMEM_LOG=1 in the environment, each registration is explained on standard error.
    #[command(after_help = example!("peermem run -- ib_write_bw --mmap=/dev/peermem-cam"))]
    Run(run::Options),
    /// Show the regions and adopted ranges, and the module's counters
    #[command(after_help = example!("peermem list --json"))]
    List,
    /// Show one region, its node, and the processes, MRs, importers and cards that hold it
    #[command(group = clap::ArgGroup::new("region").required(true))]
    #[command(after_help = example!("peermem show cam"))]
    Show {
        /// A published region
        #[arg(group = "region", value_parser = values::name)]
        name: Option<String>,
        /// Any region or adopted range, by its id in `peermem list`
        #[arg(long, group = "region")]
        id: Option<u64>,
    },
    /// Show the memory BARs, and whether each can be used
    #[command(after_help = example!("peermem devices"))]
    Devices,
    /// Print revocations as they happen
    #[command(after_help = example!("peermem watch --refusals --history"))]
    Watch(watch::Options),
    /// Check this machine and say what to do; changes nothing
    ///
    /// It checks the module, what the kernel lacks, each NIC's routes, CMA, the memlock limit, lockdown,
    /// the IOMMU and PCIe paths, and shows the latest refused registrations. It runs without the module.
    #[command(after_help = example!("peermem doctor --device 3b:00.0"))]
    Doctor(doctor::Options),
    /// Move checked data in each direction through a NIC in loopback, then revoke
    ///
    /// With --bar, never name a range that holds registers.
    #[command(after_help = example!("peermem selftest --nic mlx5_0 --bar 3b:00.0:2 --overwrite"))]
    Selftest(selftest::Options),
    /// Print shell completions
    #[command(after_help = example!("peermem completions bash"))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    #[command(after_help = example!("peermem man-pages /usr/local/share/man/man8"))]
    ManPages {
        /// Where to put them
        directory: PathBuf,
    },
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn the_manual_names_every_command_and_option() {
        let (command, manual) = (
            Arguments::command(),
            include_str!("../../../docs/command.md"),
        );
        command.clone().debug_assert();
        for subcommand in command.get_subcommands() {
            assert!(manual.contains(subcommand.get_name()), "{subcommand}");
            let options = subcommand.get_arguments();
            for option in options.filter_map(|option| option.get_long()) {
                assert!(
                    manual.contains(&format!("--{option}")),
                    "{subcommand} --{option}"
                );
            }
        }
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        for subcommand in Arguments::command().get_subcommands() {
            let lines = example_lines(subcommand);
            let start = format!("peermem {subcommand}");
            assert!(
                lines.iter().any(|line| line.starts_with(&start)),
                "{subcommand}"
            );
            for line in lines {
                Arguments::try_parse_from(line.split(' '))
                    .unwrap_or_else(|error| panic!("{error}"));
            }
        }
    }
}
