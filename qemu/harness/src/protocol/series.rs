// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Linux series that the rig boots, and what each lacks.

use super::{Arch, Kernel};
use serde::{Deserialize, Serialize};
use std::fmt;

/// A series of Linux, as Debian builds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Series {
    /// Debian 12's kernel.
    #[serde(rename = "6.1")]
    Linux6_1,
    /// Debian 13's kernel.
    #[serde(rename = "6.12")]
    Linux6_12,
    /// The same with pages of 16 KiB, for arm64.
    #[serde(rename = "6.12-16k")]
    Linux6_12Pages16k,
    /// The kernel of Debian 13's backports.
    #[serde(rename = "7.3")]
    Linux7_3,
    /// The same with `PREEMPT_RT`.
    #[serde(rename = "7.3-rt")]
    Linux7_3Realtime,
    /// Plain 7.3, with a module that is built not to know of pinned revocation, which 7.0 lacks.
    #[serde(rename = "7.3-as-7.0")]
    Linux7_3As7_0,
}

/// Something that a test may need, and that not every series has on every architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Means {
    /// CMA regions.
    Cma,
    /// CMA's own allocator. The DMA API, which stands in for it, clears the pages itself.
    CmaAllocator,
    /// The dma-buf heap that allocates from CMA.
    CmaHeap,
    /// Soft-RoCE with our patches. A test needs it unless it says `without_peer_rxe`.
    PeerRxe,
    /// Soft-RoCE that imports dma-bufs.
    DmabufRxe,
    /// The emulated ConnectX.
    ConnectXModel,
    /// That, and mlx5 with our patches.
    PeerMlx5,
    /// An mlx5 that can be told to unmap a dma-buf at any moment.
    RevocableMlx5,
    /// A peer-memory core that keeps a rereg from adding write access.
    ReregGuard,
    /// Pinning that never takes the pages which a driver inserts with `VM_IO`.
    NoIoPins,
    /// Pinning that does not take those pages for writing.
    NoWritableIoPins,
    /// dma-buf importers that pin and can still be revoked.
    PinnedRevocable,
    /// The `dma_iova_*` calls, which map scattered memory as one run of addresses.
    IovaRun,
    /// A dma-buf core that does not map for a capture driver while it attaches.
    LateMapping,
    /// A driver for the display that imports dma-bufs.
    DisplayImport,
    /// The kernel's own judgement of a peer-to-peer path.
    P2pCheck,
    /// On-demand paging in soft-RoCE.
    Odp,
    /// A soft-RoCE device that can be deleted while it is open. Older ones wait for their users.
    RxeDisassociate,
    /// The x86 kernel's `memmap=`, with which the machine `numa` sets RAM aside.
    MemoryMap,
    /// RAM from address 0. Without an IOMMU, Linux takes no DMA mask that reaches none.
    LowRam,
    /// A CPU that goes on when a device rejects an access. arm64 raises an external abort.
    NoBusErrors,
    /// x86's I/O ports, which QEMU serves without a look at the memory map.
    IoPorts,
    /// A device tree, which can say that DMA is not coherent.
    DeviceTree,
    /// x86's rule that all mappings of a page have the cache mode of the first.
    SharedCacheMode,
    /// Pages of 4 KiB, for a test that relies on the layout of a device's registers.
    SmallPages,
}

impl Series {
    /// The version of Linux, whatever its build.
    pub fn version(self) -> Self {
        match self {
            Self::Linux6_12Pages16k => Self::Linux6_12,
            Self::Linux7_3Realtime | Self::Linux7_3As7_0 => Self::Linux7_3,
            other => other,
        }
    }

    /// The kernels that the rig has of this series.
    pub fn kernels(self) -> &'static [Kernel] {
        match (self, Arch::current()) {
            (Self::Linux7_3, Arch::Amd64) => &[Kernel::Distro, Kernel::Stock, Kernel::Debug],
            _ => &[Kernel::Distro, Kernel::Stock],
        }
    }

    /// Whether the rig's guests of this series have `means`, on [`Arch::current`].
    pub fn has(self, means: Means) -> bool {
        use Means::*;
        let (is_x86, is_newest) = (Arch::current() == Arch::Amd64, self >= Self::Linux7_3);
        match means {
            NoWritableIoPins | PeerRxe | ReregGuard => self >= Self::Linux6_12,
            NoIoPins => self.version() == Self::Linux6_12,
            Cma => is_newest || !is_x86,
            CmaAllocator | CmaHeap | DisplayImport | IovaRun | LateMapping | Odp
            | RxeDisassociate => is_newest,
            PinnedRevocable => is_newest && self != Self::Linux7_3As7_0,
            // The rig builds the provider only for x86, and Linux trusts no host bridge of arm64.
            DmabufRxe | P2pCheck => is_newest && is_x86,
            PeerMlx5 | RevocableMlx5 => is_x86 && self >= Self::Linux6_12,
            ConnectXModel | IoPorts | LowRam | MemoryMap | NoBusErrors | SharedCacheMode => is_x86,
            SmallPages => self != Self::Linux6_12Pages16k,
            DeviceTree => !is_x86,
        }
    }
}

impl fmt::Display for Means {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cma => "CMA",
            Self::CmaAllocator => "an exported CMA allocator",
            Self::CmaHeap => "the CMA heap",
            Self::MemoryMap => "x86's memmap= option",
            Self::SharedCacheMode => "x86's one cache mode for each page",
            Self::SmallPages => "pages of 4 KiB",
            Self::LowRam => "RAM that a DMA mask of 28 bits reaches",
            Self::NoBusErrors => "a CPU that goes on when a device rejects an access",
            Self::IoPorts => "x86's I/O ports",
            Self::DeviceTree => "arm64's device tree",
            Self::PeerRxe => "soft-RoCE with peer memory",
            Self::DmabufRxe => "soft-RoCE that imports dma-bufs",
            Self::ConnectXModel => "the emulated ConnectX",
            Self::PeerMlx5 => "a ConnectX under mlx5 with peer memory",
            Self::RevocableMlx5 => "an mlx5 that can give a dma-buf back",
            Self::ReregGuard => "a peer-memory core that guards reregs",
            Self::NoIoPins => "pinning that heeds VM_IO",
            Self::NoWritableIoPins => "pinning for writing that heeds VM_IO",
            Self::PinnedRevocable => "pinned-revocable dma-buf importers",
            Self::IovaRun => "one run of IOVAs",
            Self::LateMapping => "attaching to a dma-buf without mapping it",
            Self::DisplayImport => "a bochs driver that imports dma-bufs",
            Self::P2pCheck => "the kernel's peer-to-peer check",
            Self::Odp => "on-demand paging in soft-RoCE",
            Self::RxeDisassociate => "deleting a soft-RoCE device that is open",
        })
    }
}
