// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the rig's host and guest sides agree on: kernels, machines, devices and messages.

mod arch;
pub mod connectx;
pub mod device;
pub mod message;
pub mod reserved;
mod series;
pub mod test;

pub use arch::Arch;
pub use series::{Means, Series};

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

/// Loads the module in a guest, and does the udev rule's work: guests have no udev.
pub const LOAD_MODULE: [&str; 3] = [
    "sh",
    "-c",
    "modprobe peermem && chgrp rdma /dev/peermem && chmod 0660 /dev/peermem",
];

/// A kernel that the rig can boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kernel {
    /// Debian's kernel with the patched RDMA modules.
    Distro,
    /// Debian's kernel, untouched.
    Stock,
    /// KASAN, lockdep, kmemleak and fault injection, with the patched RDMA modules.
    Debug,
}

/// The RDMA NIC of a guest, which has just one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NicKind {
    /// Soft-RoCE.
    Rxe,
    /// An emulated ConnectX with an InfiniBand port, under the kernel's mlx5 drivers.
    ConnectX,
}

impl NicKind {
    /// The name of its RDMA device.
    pub fn device_name(self) -> &'static str {
        match self {
            Self::Rxe => "rxe0",
            Self::ConnectX => "mlx5_0",
        }
    }

    /// What it takes to give it `route` on a kernel with the patches.
    pub fn needs(self, route: Route) -> Means {
        match (self, route) {
            (Self::Rxe, Route::Peer) => Means::PeerRxe,
            (Self::Rxe, Route::DmaBuf) => Means::DmabufRxe,
            (Self::ConnectX, Route::Peer) => Means::PeerMlx5,
            (Self::ConnectX, Route::DmaBuf) => Means::ConnectXModel,
        }
    }
}

/// The route by which a guest's NIC takes peermem's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    /// `ibv_reg_mr`, as with OFED. The stock kernel lacks it.
    Peer,
    /// `ibv_reg_dmabuf_mr` alone, as with a hardware NIC on an unpatched kernel.
    DmaBuf,
}

/// A named machine. Each has every device of [`device::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// A strict IOMMU, a CPU trusted with peer-to-peer DMA, and 512 MiB of CMA.
    Standard,
    /// No IOMMU.
    IommuOff,
    /// An IOMMU that does not translate for kernel drivers.
    IommuPassthrough,
    /// An IOMMU that flushes its IOTLB some time after an unmap, which is Debian's default.
    IommuLazy,
    /// No IOMMU, and all DMA goes through bounce buffers, as in a confidential VM.
    Bounce,
    /// A CPU and host bridge that the kernel does not trust with peer-to-peer DMA.
    NoP2p,
    /// No CMA area.
    NoCma,
    /// Two NUMA nodes with a CMA area each, RAM that the kernel is told to leave alone, and no IOMMU.
    Numa,
    /// A standard machine whose PCI devices are not cache-coherent, with the reserved memory of
    /// [`reserved`].
    NonCoherent,
    /// Two standard machines, linked.
    Pair,
}

impl Profile {
    /// What it takes to boot this machine.
    pub fn needs(self) -> Option<Means> {
        match self {
            Self::Numa => Some(Means::MemoryMap),
            Self::NonCoherent => Some(Means::DeviceTree),
            _ => None,
        }
    }
}

/// Gives an enum the same names on a command line as in a message.
macro_rules! named_by_serde {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(formatter)
            }
        }

        impl FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                Self::deserialize(name.into_deserializer())
            }
        }
    )*};
}
named_by_serde!(Arch, Kernel, NicKind, Profile, Route, Series);

/// How a process in a guest ended, and what it printed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    /// The exit status, or 128 plus the number of the signal that killed it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}
