// SPDX-License-Identifier: MIT OR Apache-2.0

//! The PCI devices of every machine. The guest binds no driver to them by itself.

use std::path::{Path, PathBuf};

/// An emulated PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    /// Its name in QMP.
    pub id: &'static str,
    /// Its address in the guest.
    pub bdf: &'static str,
    /// The QEMU bus that it sits on. Only those behind a port can be unplugged.
    pub bus: &'static str,
    /// What it is.
    pub model: Model,
}

/// A QEMU device model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// BAR 2 is a file on the host, of this many bytes.
    Ivshmem(u64),
    /// A DMA engine that drives this many address bits.
    Edu(u32),
    /// Has MSI-X, an I/O BAR and AER.
    E1000e,
    /// Has MSI-X, FLR, 16 MiB of memory in BAR 2, and a disk that is a file on the host.
    Nvme,
    /// BAR 0 is a frame buffer.
    BochsDisplay,
    /// The rig's own model of an RDMA NIC.
    ConnectX,
}

impl Device {
    /// The device's directory in the guest's sysfs.
    pub fn sysfs(&self) -> PathBuf {
        Path::new("/sys/bus/pci/devices").join(self.bdf)
    }

    /// The size of an ivshmem device's BAR 2.
    ///
    /// # Panics
    ///
    /// For any other model.
    pub const fn size(&self) -> u64 {
        match self.model {
            Model::Ivshmem(size) => size,
            _ => panic!("only ivshmem devices have a backing file"),
        }
    }

    /// The file in `directory` that backs an ivshmem device or the disk.
    pub fn backing_file(&self, directory: &Path) -> PathBuf {
        directory.join(self.id).with_extension("bar")
    }

    /// The file in `directory` that backed the device's predecessor in the same slot.
    pub fn previous_backing_file(&self, directory: &Path) -> PathBuf {
        directory.join(self.id).with_extension("previous")
    }
}

macro_rules! devices {
    ($($(#[$doc:meta])* $name:ident = $id:literal, $bdf:literal, $bus:literal, $model:expr;)*) => {
        $(
            $(#[$doc])*
            pub const $name: Device = Device { id: $id, bdf: $bdf, bus: $bus, model: $model };
        )*
        /// Every device.
        pub const ALL: &[Device] = &[$($name),*];
    };
}

/// The NIC of a guest that has no soft-RoCE. It is not one of [`ALL`], and mlx5 is bound to it.
pub const CONNECTX: Device = Device {
    id: "connectx",
    bdf: "0000:08:00.0",
    bus: "port5",
    model: Model::ConnectX,
};

const MIB: u64 = 1 << 20;
/// The size of [`NVME`]'s disk. xfs needs 300 MB.
pub const DISK_SIZE: u64 = 512 * MIB;

devices! {
    /// The machine's screen.
    DISPLAY = "display", "0000:00:02.0", "pcie.0", Model::BochsDisplay;
    /// The device that `$PEERMEM_BDF` names.
    BAR = "bar", "0000:00:03.0", "pcie.0", Model::Ivshmem(256 * MIB);
    /// For drivers to bind to.
    SPARE = "spare", "0000:00:04.0", "pcie.0", Model::Ivshmem(16 * MIB);
    /// An 8 GiB BAR on a sparse file.
    HUGE = "huge", "0000:00:05.0", "pcie.0", Model::Ivshmem(8192 * MIB);
    /// A DMA engine that reaches all memory.
    EDU = "edu", "0000:00:06.0", "pcie.0", Model::Edu(48);
    /// A DMA engine that reaches the first 256 MiB.
    EDU_NARROW = "edu-narrow", "0000:00:07.0", "pcie.0", Model::Edu(28);
    /// A BAR behind a root port.
    HOTPLUG = "hotplug", "0000:01:00.0", "port1", Model::Ivshmem(16 * MIB);
    /// An unconnected network card behind a root port.
    E1000E = "e1000e", "0000:02:00.0", "port2", Model::E1000e;
    /// An NVMe disk behind a root port.
    NVME = "nvme", "0000:03:00.0", "port3", Model::Nvme;
    /// A DMA engine behind the same switch as [`SWITCH_BAR`].
    SWITCH_EDU = "switch-edu", "0000:06:00.0", "downstream0", Model::Edu(48);
    /// A BAR behind the same switch as [`SWITCH_EDU`].
    SWITCH_BAR = "switch-bar", "0000:07:00.0", "downstream1", Model::Ivshmem(16 * MIB);
}
