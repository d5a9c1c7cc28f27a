// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's enums and flags, and its routes, as Rust types.

use crate::abi;

/// Declares an enum that survives values added by a later module. Each variant has a stable name.
macro_rules! open_enum {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $raw:ident, $name:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $(#[doc = concat!("`", stringify!($raw), "`.")] $variant,)*
            /// A value that this version of the library does not know.
            Unknown(u32),
        }

        impl $type {
            /// Converts from the module's number.
            pub fn from_raw(raw: u32) -> Self {
                match raw {
                    $($crate::abi::$raw => Self::$variant,)*
                    _ => Self::Unknown(raw),
                }
            }

            /// The module's number.
            pub fn to_raw(self) -> u32 {
                match self {
                    $(Self::$variant => $crate::abi::$raw,)*
                    Self::Unknown(raw) => raw,
                }
            }

            /// A short name that never changes, for programs to print and to match.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Unknown(_) => "unknown",
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use open_enum;

open_enum! {
    /// Where the memory of a region or adopted range comes from.
    Source {
        Bar = PEERMEM_SOURCE_BAR, "bar";
        Cma = PEERMEM_SOURCE_CMA, "cma";
        Host = PEERMEM_SOURCE_HOST, "host";
        AdoptedBar = PEERMEM_SOURCE_ADOPTED_BAR, "adopted-bar";
        AdoptedRam = PEERMEM_SOURCE_ADOPTED_RAM, "adopted-ram";
        AdoptedOther = PEERMEM_SOURCE_ADOPTED_OTHER, "adopted-other";
        Reserved = PEERMEM_SOURCE_RESERVED, "reserved";
    }
}

open_enum! {
    /// How the CPU caches a mapping.
    CacheMode {
        Default = PEERMEM_CACHE_DEFAULT, "default";
        Uncached = PEERMEM_CACHE_UNCACHED, "uc";
        WriteCombined = PEERMEM_CACHE_WRITE_COMBINED, "wc";
        WriteBack = PEERMEM_CACHE_WRITE_BACK, "wb";
    }
}

open_enum! {
    /// Whether peermem is the driver of a BAR's device, and so sees resets and errors.
    DeviceMode {
        None = PEERMEM_DEVICE_NONE, "none";
        Borrowed = PEERMEM_DEVICE_BORROWED, "borrowed";
        Owned = PEERMEM_DEVICE_OWNED, "owned";
    }
}

open_enum! {
    /// The one-way state of a region or adopted range.
    State {
        Live = PEERMEM_STATE_LIVE, "live";
        Revoking = PEERMEM_STATE_REVOKING, "revoking";
        Revoked = PEERMEM_STATE_REVOKED, "revoked";
    }
}

open_enum! {
    /// Why memory was revoked, or has lost a card.
    Reason {
        None = PEERMEM_REASON_NONE, "none";
        Requested = PEERMEM_REASON_REQUESTED, "requested";
        Unpublished = PEERMEM_REASON_UNPUBLISHED, "unpublished";
        DriverBound = PEERMEM_REASON_DRIVER_BOUND, "driver-bound";
        DriverUnbound = PEERMEM_REASON_DRIVER_UNBOUND, "driver-unbound";
        DeviceRemoved = PEERMEM_REASON_DEVICE_REMOVED, "device-removed";
        DeviceReset = PEERMEM_REASON_DEVICE_RESET, "device-reset";
        DeviceError = PEERMEM_REASON_DEVICE_ERROR, "device-error";
        Unmapped = PEERMEM_REASON_UNMAPPED, "unmapped";
        ProtectionChanged = PEERMEM_REASON_PROTECTION_CHANGED, "protection-changed";
        Zapped = PEERMEM_REASON_ZAPPED, "zapped";
        ProcessExited = PEERMEM_REASON_PROCESS_EXITED, "process-exited";
        DeviceWithheld = PEERMEM_REASON_DEVICE_WITHHELD, "device-withheld";
        BarMoved = PEERMEM_REASON_BAR_MOVED, "bar-moved";
        DeviceOff = PEERMEM_REASON_DEVICE_OFF, "device-off";
        Sleep = PEERMEM_REASON_SLEEP, "sleep";
    }
}

impl Reason {
    /// What happened, as a clause that can follow "because".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Requested => "its owner or an administrator asked",
            Self::Unpublished => "its name was removed",
            Self::DriverBound => "a driver was bound to its device",
            Self::DriverUnbound => "its device's driver was unbound",
            Self::DeviceRemoved => "its device was removed",
            Self::DeviceReset => "its device was reset",
            Self::DeviceError => "its device reported a PCIe error",
            Self::Unmapped => "its mapping was unmapped, moved or replaced",
            Self::ProtectionChanged => "the protection of its mapping changed",
            Self::Zapped => {
                "its driver took the pages back (on Linux 6.1, a munmap, mprotect or madvise nearby \
                 looks the same; make such calls before registering, or use a region)"
            }
            Self::ProcessExited => "its process exited",
            Self::DeviceWithheld => "an administrator revoked its whole device",
            Self::BarMoved => "its BAR was moved or resized",
            Self::DeviceOff => "its device was found with memory decoding off, asleep or failed",
            Self::Sleep => "the machine went to sleep",
            Self::None | Self::Unknown(_) => "something happened that this library cannot name",
        }
    }
}

open_enum! {
    /// What is mapped at an address.
    MemoryKind {
        Unmapped = PEERMEM_MEMORY_UNMAPPED, "unmapped";
        Host = PEERMEM_MEMORY_HOST, "host";
        Bar = PEERMEM_MEMORY_BAR, "bar";
        Region = PEERMEM_MEMORY_REGION, "region";
        Driver = PEERMEM_MEMORY_DRIVER, "driver";
    }
}

open_enum! {
    /// How something other than a handle or a mapping holds memory.
    Hold {
        Mr = PEERMEM_HOLD_MR, "mr";
        DmaBuf = PEERMEM_HOLD_DMABUF, "dma-buf";
        Importer = PEERMEM_HOLD_IMPORTER, "importer";
        Card = PEERMEM_HOLD_CARD, "card";
        HeldBack = PEERMEM_HOLD_HELD_BACK, "held-back";
        LostCard = PEERMEM_HOLD_LOST_CARD, "lost-card";
        Transfer = PEERMEM_HOLD_TRANSFER, "transfer";
    }
}

/// How memory reaches the NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// `ibv_reg_mr`, through the kernel's peer-memory ABI.
    Peer,
    /// `ibv_reg_dmabuf_mr`.
    DmaBuf,
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Peer => "peer",
            Self::DmaBuf => "dma-buf",
        })
    }
}

bitflags::bitflags! {
    /// What a handle may do.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Rights: u32 {
        /// Map, register, export and copy for reading.
        const READ = abi::PEERMEM_RIGHT_READ;
        /// Copy for writing. With `READ`, also map, register and export for writing.
        const WRITE = abi::PEERMEM_RIGHT_WRITE;
        /// Revoke, publish, and export as pinned.
        const REVOKE = abi::PEERMEM_RIGHT_REVOKE;
        /// Export as pinned, and do direct I/O. `REVOKE` includes it, so a creator's handle does not list it.
        const PIN = abi::PEERMEM_RIGHT_PIN;
    }

    /// What the loaded module can do on this kernel.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Features: u64 {
        /// The RDMA core has the peer-memory ABI, and the module is its client.
        const PEER_ROUTE = abi::PEERMEM_FEATURE_PEER_ROUTE as u64;
        /// Regions can be exported as dma-bufs.
        const DMABUF_ROUTE = abi::PEERMEM_FEATURE_DMABUF_ROUTE as u64;
        /// The kernel has a CMA area.
        const CMA = abi::PEERMEM_FEATURE_CMA as u64;
        /// The module parameter `adopt_bars` is on.
        const ADOPT_BARS = abi::PEERMEM_FEATURE_ADOPT_BARS as u64;
        /// The module parameter `adopt_ram` is on.
        const ADOPT_RAM = abi::PEERMEM_FEATURE_ADOPT_RAM as u64;
        /// The module parameter `claimed_bars` is on.
        const CLAIMED_BARS = abi::PEERMEM_FEATURE_CLAIMED_BARS as u64;
        /// The module parameter `trust_p2p` is on.
        const TRUST_P2P = abi::PEERMEM_FEATURE_TRUST_P2P as u64;
        /// The module parameter `trust_rereg` is on.
        const TRUST_REREG = abi::PEERMEM_FEATURE_TRUST_REREG as u64;
        /// The module parameter `iommu_revoke` is on.
        const IOMMU_REVOKE = abi::PEERMEM_FEATURE_IOMMU_REVOKE as u64;
    }

    /// What the running kernel has no means for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Lacks: u64 {
        /// It was built without `CONFIG_DMA_CMA`, so it has no CMA however it is booted.
        const CMA = abi::PEERMEM_LACKS_CMA as u64;
        /// It was built without `CONFIG_PCI_P2PDMA`, so it vouches for no host bridge.
        const P2P_CHECK = abi::PEERMEM_LACKS_P2P_CHECK as u64;
        /// Behind an IOMMU, it cannot map scattered memory as one run of addresses.
        const IOVA_RUN = abi::PEERMEM_LACKS_IOVA_RUN as u64;
        /// It cannot revoke any importer that pins a dma-buf.
        const PINNED_REVOKE = abi::PEERMEM_LACKS_PINNED_REVOKE as u64;
        /// Its peer-memory core may let `ibv_rereg_mr` add write access.
        const REREG_GUARD = abi::PEERMEM_LACKS_REREG_GUARD as u64;
    }
}

impl std::fmt::Display for Rights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.iter_names().map(|(name, _)| name).collect();
        f.pad(&names.join("+").to_lowercase())
    }
}
