// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Linux series that the rig boots, and what the older ones lack.

use super::Kernel;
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
    /// The kernel of Debian 13's backports.
    #[serde(rename = "7.3")]
    Linux7_3,
}

/// Something that a test may need, and that not every series has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Means {
    /// CMA regions and the CMA heap.
    Cma,
    /// Soft-RoCE with our patches. A test needs it unless it says `without_peer_rxe`.
    PeerRxe,
    /// Soft-RoCE that imports dma-bufs.
    DmabufRxe,
    /// A peer-memory core that keeps a rereg from adding write access.
    ReregGuard,
    /// dma-buf importers that pin and can still be revoked.
    PinnedRevocable,
    /// The `dma_iova_*` calls, which map scattered memory as one run of addresses.
    IovaRun,
    /// A dma-buf core that does not map for a capture driver while it attaches.
    LateMapping,
    /// The kernel's own judgement of a peer-to-peer path.
    P2pCheck,
    /// On-demand paging in soft-RoCE.
    Odp,
    /// A soft-RoCE device that can be deleted while it is open. Older ones wait for their users.
    RxeDisassociate,
}

impl Series {
    /// Every series, the newest first.
    pub const ALL: [Self; 3] = [Self::Linux7_3, Self::Linux6_12, Self::Linux6_1];

    /// The kernels that the rig has of this series.
    pub fn kernels(self) -> &'static [Kernel] {
        match self {
            Self::Linux7_3 => &[Kernel::Distro, Kernel::Stock, Kernel::Debug],
            _ => &[Kernel::Distro, Kernel::Stock],
        }
    }

    /// Whether the rig's kernel of this series has `means`.
    pub fn has(self, means: Means) -> bool {
        use Means::*;
        self >= match means {
            PeerRxe | ReregGuard => Self::Linux6_12,
            Cma | DmabufRxe | PinnedRevocable | IovaRun | LateMapping | P2pCheck | Odp
            | RxeDisassociate => Self::Linux7_3,
        }
    }
}

impl fmt::Display for Means {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cma => "CMA",
            Self::PeerRxe => "soft-RoCE with peer memory",
            Self::DmabufRxe => "soft-RoCE that imports dma-bufs",
            Self::ReregGuard => "a peer-memory core that guards reregs",
            Self::PinnedRevocable => "pinned-revocable dma-buf importers",
            Self::IovaRun => "one run of IOVAs",
            Self::LateMapping => "attaching to a dma-buf without mapping it",
            Self::P2pCheck => "the kernel's peer-to-peer check",
            Self::Odp => "on-demand paging in soft-RoCE",
            Self::RxeDisassociate => "deleting a soft-RoCE device that is open",
        })
    }
}
