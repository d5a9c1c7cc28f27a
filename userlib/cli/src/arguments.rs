// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use peermem::PciAddress;

use crate::{doctor, output::Format, run, selftest, spec::Spec, values, watch};

/// Give RDMA NICs revocable access to PCIe BARs, CMA and driver buffers
#[derive(Parser)]
#[command(name = "peermem", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a region and publish it as /dev/peermem-NAME
    Create(Spec),
    /// Make the regions of a TOML file, all or none
    Apply {
        /// The region file
        file: PathBuf,
        /// Only read the file, and show what it asks for
        #[arg(long)]
        check: bool,
        /// Also renew the regions that are revoked, and make anew those that differ
        #[arg(long, conflicts_with = "check")]
        replace: bool,
    },
    /// Put a fresh region like the revoked one behind the same node
    Renew {
        /// A published region that is no longer live
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Cut off every NIC and mapping from a region, and keep its name
    #[command(group = clap::ArgGroup::new("region").required(true))]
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
        /// Stop all that can be stopped even if pinned dma-bufs are open, and say what is left
        #[arg(long)]
        force: bool,
    },
    /// Let a device be used again after `revoke --device`
    Admit {
        /// The device's PCI address
        device: PciAddress,
    },
    /// Revoke regions and remove their names
    Remove {
        /// Published regions
        #[arg(required = true, value_name = "NAME", value_parser = values::name)]
        names: Vec<String>,
        /// Stop all that can be stopped even if pinned dma-bufs are open, and say what is left
        #[arg(long)]
        force: bool,
    },
    /// Return a device that --take-device took to its usual driver
    GiveBack {
        /// The device's PCI address
        device: PciAddress,
    },
    /// Run a program whose ibv_reg_mr falls back on a dma-buf, for a NIC without the peer route
    Run(run::Options),
    /// Show the regions and adopted ranges, and the module's counters
    List,
    /// Show the memory BARs, and whether each can be used
    Devices,
    /// Print revocations as they happen
    Watch(watch::Options),
    /// Check this machine and say what to do; changes nothing
    Doctor(doctor::Options),
    /// Move checked data in each direction through a NIC in loopback, then revoke
    Selftest(selftest::Options),
    /// Print shell completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_manuals_name_every_command_and_option() {
        let command = super::Arguments::command();
        command.clone().debug_assert();
        let man_page = include_str!("../peermem.8").replace("\\-", "-");
        for manual in [&man_page, include_str!("../../../docs/command.md")] {
            for subcommand in command.get_subcommands() {
                assert!(manual.contains(subcommand.get_name()), "{subcommand}");
                for option in subcommand
                    .get_arguments()
                    .filter_map(|option| option.get_long())
                {
                    assert!(
                        manual.contains(&format!("--{option}")),
                        "{subcommand} --{option}"
                    );
                }
            }
        }
    }
}
