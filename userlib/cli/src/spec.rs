// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a published region should be, from the command line or from a region file.

use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use peermem::{CacheMode, Options, PciAddress, Permissions, Placement};

use crate::values::{self, BarPart, NumaNode, Physical};

/// The group that rdma-core gives the RDMA devices to.
const DEFAULT_GROUP: &str = "rdma";
const DEFAULT_MODE: u32 = 0o660;

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Spec {
    /// 1 to 63 letters, digits, '_', '.' and '-'
    #[arg(value_parser = values::name)]
    pub name: String,
    /// Zeroed contiguous memory, such as 64M
    ///
    /// The kernel must have been built with CONFIG_DMA_CMA, and booted with cma=.
    #[arg(long, group = "source", value_name = "SIZE", value_parser = values::size)]
    pub cma: Option<u64>,
    /// Zeroed ordinary pages
    #[arg(long, group = "source", value_name = "SIZE", value_parser = values::size)]
    pub host: Option<u64>,
    /// A BAR, or whole pages of one
    #[arg(long, group = "source", value_name = "BDF:BAR[:OFFSET:LENGTH]", value_parser = values::bar_part)]
    pub bar: Option<BarPart>,
    /// Whole pages at a physical address, which is written with 0x
    ///
    /// They lie in a BAR, in memory that memmap= or the device tree has reserved, or in a platform
    /// device.
    #[arg(long, group = "source", value_name = "ADDRESS:LENGTH", value_parser = values::physical)]
    pub phys: Option<Physical>,
    /// No mapping or MR of the region can ever write
    #[arg(long)]
    pub read_only: bool,
    /// Map it uncached or write-combined [default: cached for RAM, and for reserved memory on x86; else uc]
    ///
    /// RAM has this choice on arm64, where it lets unmodified programs share a region with devices
    /// that are not cache-coherent.
    #[arg(long, value_name = "uc|wc", value_parser = values::cache)]
    pub cache: Option<CacheMode>,
    /// Promise that its users sync, which admits devices that are not cache-coherent
    #[arg(long)]
    pub will_sync: bool,
    /// Take the RAM from this NUMA node, or from that of this PCI device
    #[arg(long, value_name = "N|BDF", value_parser = values::numa_node)]
    pub numa_node: Option<NumaNode>,
    /// Take the RAM from below this physical address, such as 4G
    #[arg(long, value_name = "ADDRESS", value_parser = values::nonzero_size)]
    pub below: Option<u64>,
    /// Start the CMA at a multiple of this power of two
    #[arg(long, value_name = "SIZE", value_parser = values::nonzero_size)]
    pub align: Option<u64>,
    /// Take the CMA from this area, such as a pool of the device tree
    #[arg(long, value_name = "NAME", value_parser = values::cma_area)]
    pub cma_area: Option<String>,
    /// Attach this PCI card, whose addresses the node's users may then read
    #[arg(long, value_name = "BDF")]
    pub card: Option<PciAddress>,
    /// How many address bits that card can drive [default: what its driver has set; 32 for peermem]
    #[arg(long, value_name = "N", value_parser = values::address_bits)]
    pub address_bits: Option<u32>,
    /// Replace the driver of the BAR's device with peermem, so that resets and errors revoke too
    ///
    /// For CMA and host memory it takes the card.
    #[arg(long)]
    pub take_device: bool,
    /// Let the node's users pin it, which cameras, displays and recording need; it then takes --force
    /// to revoke it
    #[arg(long)]
    pub allow_pin: bool,
    /// The node's owner [default: root]
    #[arg(long, value_name = "USER", value_parser = values::user)]
    pub owner: Option<u32>,
    /// The node's group [default: rdma; root if an owner is given, or for a BAR with no mode]
    #[arg(long, value_parser = values::group)]
    pub group: Option<u32>,
    /// The node's mode, in octal [default: 0660; 0600 for a BAR with no owner and no group]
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
            ensure!(
                !self.take_device || self.card.is_some(),
                "take-device applies only to a BAR, or to a card"
            );
        } else {
            ensure!(
                !self.will_sync && self.numa_node.is_none() && self.below.is_none(),
                "will-sync, numa-node and below apply only to cma and host"
            );
            ensure!(
                !self.allow_pin,
                "allow-pin applies only to cma and host, since other memory can vanish"
            );
        }
        ensure!(
            self.cma.is_some() || (self.align.is_none() && self.cma_area.is_none()),
            "align and cma-area apply only to cma"
        );
        ensure!(
            self.card.is_some() || self.address_bits.is_none(),
            "address-bits applies only to a card"
        );
        Ok(memory)
    }

    pub fn is_ram(&self) -> bool {
        self.cma.or(self.host).is_some()
    }

    pub fn placement(&self) -> Result<Placement> {
        let mut placement = Placement::default();
        placement.numa_node = self.numa_node.map(NumaNode::resolve).transpose()?;
        (placement.below, placement.align) = (self.below, self.align);
        placement.cma_area.clone_from(&self.cma_area);
        Ok(placement)
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default().cache(self.cache.unwrap_or(CacheMode::Default));
        if self.read_only {
            options = options.read_only();
        }
        if self.will_sync {
            options = options.will_sync();
        }
        let placement = self.placement()?;
        options = placement
            .numa_node
            .map_or(options, |node| options.numa_node(node));
        options = placement
            .below
            .map_or(options, |address| options.below(address));
        options = placement.align.map_or(options, |size| options.align(size));
        Ok(placement
            .cma_area
            .map_or(options, |name| options.cma_area(&name)))
    }

    pub fn permissions(&self) -> Permissions {
        // A region file asks once for each region, and each lookup may go over the network.
        static GID: LazyLock<Option<u32>> = LazyLock::new(|| values::group(DEFAULT_GROUP).ok());
        let default_group = || GID.filter(|_| self.owner.is_none());
        if !self.is_ram() && self.owner.or(self.group).or(self.mode).is_none() {
            // A BAR's registers can start DMA anywhere.
            return Permissions {
                uid: 0,
                gid: 0,
                mode: 0o600,
            };
        }
        Permissions {
            uid: self.owner.unwrap_or(0),
            gid: self.group.or_else(default_group).unwrap_or(0),
            mode: self.mode.unwrap_or(DEFAULT_MODE),
        }
    }
}
