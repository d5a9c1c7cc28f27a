// SPDX-License-Identifier: MIT OR Apache-2.0

//! Describes a machine.

use crate::{Arch, Means, Profile, Series};
use std::path::PathBuf;

/// How devices reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Iommu {
    /// The kernel has no IOMMU groups. On x86 there is one that only remaps interrupts.
    Off,
    /// There is one, and kernel drivers bypass it.
    Passthrough,
    /// It translates, and each unmap flushes the IOTLB.
    Strict,
    /// It translates, and flushes the IOTLB later, for many unmaps at once.
    Lazy,
}

/// The CPU model, by which the kernel decides on peer-to-peer DMA through the host bridge.
///
/// An arm64 machine is always a Cortex-A76. There this only says whether `trust_p2p` is set.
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
    /// Whether the RAM and the CPUs are split between two NUMA nodes.
    pub numa: bool,
    /// Whether the device tree says that PCI is not cache-coherent, and reserves some memory.
    pub non_coherent: bool,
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
            numa: false,
            non_coherent: false,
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
            Profile::NonCoherent => machine.non_coherent = true,
            Profile::Numa => {
                (machine.numa, machine.iommu) = (true, Iommu::Off);
                // The default area lies within reach of the narrow `edu`.
                let areas = ["cma=64M@128M-256M", "numa_cma=1:64M"];
                let set_aside = ["memmap=16M$768M", "mem=1984M"];
                let words = areas.into_iter().chain(set_aside);
                machine.kernel_args.extend(words.map(String::from));
            }
        }
        machine
    }
}

impl Machine {
    fn x86_words(&self) -> Vec<&'static str> {
        let mut words = vec![
            "console=ttyS0 no_timer_check tsc=reliable",
            match self.iommu {
                Iommu::Off => "intel_iommu=off",
                Iommu::Passthrough => "intel_iommu=on iommu=pt",
                Iommu::Strict => "intel_iommu=on iommu.strict=1",
                Iommu::Lazy => "intel_iommu=on iommu.strict=0",
            },
        ];
        if !self.icount {
            // An emulated CPU on a busy host can miss a one-shot timer, and then sleeps for good.
            words.push("nohz=off highres=off");
        }
        words
    }

    fn arm64_words(&self) -> Vec<&'static str> {
        let iommu = match self.iommu {
            Iommu::Off => None,
            Iommu::Passthrough => Some("iommu.passthrough=1"),
            Iommu::Strict => Some("iommu.passthrough=0 iommu.strict=1"),
            Iommu::Lazy => Some("iommu.passthrough=0 iommu.strict=0"),
        };
        // With a device tree, Linux finds the root ports before it knows to turn on their ACS. VFIO
        // would then take a port along with its device, and the port would lose its interrupts.
        let acs = iommu.and(Some("pci=config_acs=111x1@pci:1b36:000c"));
        ["console=ttyAMA0"]
            .into_iter()
            .chain(iommu)
            .chain(acs)
            .collect()
    }

    pub(crate) fn kernel_command_line(
        &self,
        series: Series,
        route_argument: Option<&str>,
    ) -> String {
        let mut words = vec![
            // Warnings and worse reach the host, and a panic ends QEMU.
            "loglevel=5 printk.time=1 printk.devkmsg=on panic=-1",
            // A busy host stalls an emulated CPU for long.
            "watchdog_thresh=60 rcupdate.rcu_cpu_stall_timeout=120",
            "nokaslr cryptomgr.notests",
        ];
        words.extend(match Arch::current() {
            Arch::Amd64 => self.x86_words(),
            Arch::Arm64 => self.arm64_words(),
        });
        // They are slow to emulate, but a measurement runs on the kernel's defaults.
        if !self.icount {
            words.push("mitigations=off");
        }
        // The module cannot tell a good host bridge by itself there. modprobe passes this on.
        if !series.has(Means::P2pCheck) && self.cpu == Cpu::Epyc {
            words.push("peermem.trust_p2p=1");
        }
        words.extend(route_argument);
        words.extend(self.kernel_args.iter().map(String::as_str));
        format!("cma={}M {}", self.cma_mib, words.join(" "))
    }
}
