// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a published region should be, from the command line or from a region file.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use peermem::{CacheMode, Permissions};

use crate::values::{self, BarPart, Physical};

/// The group that rdma-core gives the RDMA devices to.
const DEFAULT_GROUP: &str = "rdma";
const DEFAULT_MODE: u32 = 0o660;

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Spec {
    /// Letters, digits, '_', '.' and '-'
    #[arg(value_parser = values::name)]
    pub name: String,
    /// Zeroed contiguous memory, such as 64M
    #[arg(long, group = "source", value_name = "SIZE", value_parser = values::size)]
    pub cma: Option<u64>,
    /// Zeroed ordinary pages
    #[arg(long, group = "source", value_name = "SIZE", value_parser = values::size)]
    pub host: Option<u64>,
    /// A BAR, or whole pages of one
    #[arg(long, group = "source", value_name = "BDF:BAR[:OFFSET:LENGTH]", value_parser = values::bar_part)]
    pub bar: Option<BarPart>,
    /// Whole pages of the BAR that contains a physical address
    #[arg(long, group = "source", value_name = "ADDRESS:LENGTH", value_parser = values::physical)]
    pub phys: Option<Physical>,
    /// No mapping or MR of the region can ever write
    #[arg(long)]
    pub read_only: bool,
    /// Map a BAR uncached (the default) or write-combined
    #[arg(long, value_name = "uc|wc", value_parser = values::cache)]
    pub cache: Option<CacheMode>,
    /// Replace the device's driver with peermem, so that resets and errors revoke too
    #[arg(long)]
    pub take_device: bool,
    /// Let the node's users export it as pinned, which cameras and displays need; it then takes
    /// --force to revoke it
    #[arg(long)]
    pub allow_pin: bool,
    /// The node's owner [default: root]
    #[arg(long, value_name = "USER", value_parser = values::user)]
    pub owner: Option<u32>,
    /// The node's group [default: rdma, or root if an owner is given]
    #[arg(long, value_parser = values::group)]
    pub group: Option<u32>,
    /// The node's mode, in octal [default: 0660]
    #[arg(long, value_parser = values::mode)]
    pub mode: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Memory {
    Cma(u64),
    Host(u64),
    Bar(BarPart),
    Physical(Physical),
}

impl Spec {
    /// The one source, if the rest of the request suits it.
    pub fn memory(&self) -> Result<Memory> {
        let sources = [
            self.cma.map(Memory::Cma),
            self.host.map(Memory::Host),
            self.bar.map(Memory::Bar),
            self.phys.map(Memory::Physical),
        ];
        let [memory] = sources.into_iter().flatten().collect::<Vec<_>>()[..] else {
            bail!("give exactly one of cma, host, bar and phys");
        };
        if let Memory::Cma(_) | Memory::Host(_) = memory {
            ensure!(self.cache.is_none(), "cache applies only to a BAR");
            ensure!(!self.take_device, "take-device applies only to a BAR");
        } else {
            ensure!(
                !self.allow_pin,
                "allow-pin applies only to cma and host, since a BAR can vanish"
            );
        }
        Ok(memory)
    }

    pub fn permissions(&self) -> Permissions {
        // A region file asks once for each region, and each lookup may go over the network.
        static GID: LazyLock<Option<u32>> = LazyLock::new(|| values::group(DEFAULT_GROUP).ok());
        let default_group = || GID.filter(|_| self.owner.is_none());
        Permissions {
            uid: self.owner.unwrap_or(0),
            gid: self.group.or_else(default_group).unwrap_or(0),
            mode: self.mode.unwrap_or(DEFAULT_MODE),
        }
    }
}
