// SPDX-License-Identifier: MIT OR Apache-2.0

//! Describes a machine.

use crate::{Means, Profile, Route, Series};
use std::path::PathBuf;

/// How devices reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Iommu {
    /// It only remaps interrupts, and the kernel has no IOMMU groups.
    Off,
    /// There is one, and kernel drivers bypass it.
    Passthrough,
    /// It translates, and each unmap flushes the IOTLB.
    Strict,
    /// It translates, and flushes the IOTLB later, for many unmaps at once.
    Lazy,
}

/// The CPU model, by which the kernel decides on peer-to-peer DMA through the host bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpu {
    /// Accepted.
    Epyc,
    /// Refused.
    Westmere,
}

/// A machine with every device of [`crate::device::ALL`]. The default is [`Profile::Standard`].
#[derive(Clone, Debug)]
pub struct Machine {
    /// How devices reach memory.
    pub iommu: Iommu,
    /// The CPU model.
    pub cpu: Cpu,
    /// The number of CPUs.
    pub cpus: u32,
    /// One emulated CPU, whose clock counts instructions as nanoseconds.
    pub icount: bool,
    /// The size of the CMA area.
    pub cma_mib: u32,
    /// More words for the kernel's command line.
    pub kernel_args: Vec<String>,
    /// A directory to mount, writable, at `/share`.
    pub share: Option<PathBuf>,
    /// Whether `peermem.ko` is loaded at boot.
    pub load_peermem: bool,
    /// Whether `/dev/hvc0` is the terminal of this process.
    pub terminal: bool,
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            iommu: Iommu::Strict,
            cpu: Cpu::Epyc,
            cpus: 2,
            icount: false,
            cma_mib: 512,
            kernel_args: Vec::new(),
            share: None,
            load_peermem: true,
            terminal: false,
        }
    }
}

impl From<Profile> for Machine {
    fn from(profile: Profile) -> Self {
        let mut machine = Self::default();
        match profile {
            Profile::Standard | Profile::Pair => {}
            Profile::IommuOff => machine.iommu = Iommu::Off,
            Profile::IommuPassthrough => machine.iommu = Iommu::Passthrough,
            Profile::IommuLazy => machine.iommu = Iommu::Lazy,
            Profile::Bounce => {
                machine.iommu = Iommu::Off;
                machine.kernel_args.push("swiotlb=force".into());
            }
            Profile::NoP2p => machine.cpu = Cpu::Westmere,
            Profile::NoCma => machine.cma_mib = 0,
        }
        machine
    }
}

impl Machine {
    pub(crate) fn kernel_command_line(&self, series: Series, route: Route) -> String {
        let mut words = vec![
            // Warnings and worse reach the host, and a panic ends QEMU.
            "console=ttyS0 loglevel=5 printk.time=1 printk.devkmsg=on panic=-1",
            // A busy host stalls an emulated CPU for long.
            "no_timer_check tsc=reliable watchdog_thresh=60 rcupdate.rcu_cpu_stall_timeout=120",
            "nokaslr cryptomgr.notests",
            match self.iommu {
                Iommu::Off => "intel_iommu=off",
                Iommu::Passthrough => "intel_iommu=on iommu=pt",
                Iommu::Strict => "intel_iommu=on iommu.strict=1",
                Iommu::Lazy => "intel_iommu=on iommu.strict=0",
            },
        ];
        // A measurement runs on the kernel's defaults.
        if !self.icount {
            // They are slow to emulate.
            words.push("mitigations=off");
            // An emulated CPU on a busy host can miss a one-shot timer, and then sleeps for good.
            words.push("nohz=off highres=off");
        }
        // The module cannot tell a good host bridge by itself there. modprobe passes this on.
        if !series.has(Means::P2pCheck) && self.cpu == Cpu::Epyc {
            words.push("peermem.trust_p2p=1");
        }
        if route == Route::DmaBuf {
            words.push("rdma_rxe.peer_memory=0");
        }
        words.extend(self.kernel_args.iter().map(String::as_str));
        format!("cma={}M {}", self.cma_mib, words.join(" "))
    }
}
