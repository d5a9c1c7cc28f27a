// SPDX-License-Identifier: MIT OR Apache-2.0

//! Turns a machine into a running QEMU. It gets no network but the link to its twin.

use crate::device::{self, Device, Model};
use crate::{Arch, Cpu, Image, Iommu, Machine, device_tree};
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::{prctl, signal::Signal};
use serde_json::{Value, json};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// QEMU's own messages, in the guest's directory.
pub const LOG: &str = "qemu.log";
const DISK: &str = "disk";

/// One end of the cable between two guests.
pub struct Link {
    ethernet: UnixStream,
    /// Only a ConnectX uses it.
    infiniband: UnixStream,
    /// The last byte of the guest's addresses, and its LID.
    pub number: u8,
}

impl Link {
    /// Makes a cable, and returns its ends.
    pub fn pair() -> Result<(Self, Self)> {
        let (ethernet, infiniband) = (UnixStream::pair()?, UnixStream::pair()?);
        let end = |ethernet, infiniband, number| Self {
            ethernet,
            infiniband,
            number,
        };
        Ok((
            end(ethernet.0, infiniband.0, 1),
            end(ethernet.1, infiniband.1, 2),
        ))
    }
}

/// A running QEMU and our ends of its sockets.
pub struct Started {
    pub child: Child,
    pub console: UnixStream,
    pub agent: UnixStream,
    pub qmp: UnixStream,
}

/// Returns the properties of a device, after those of its memory if it has any.
///
/// Makes a new, zeroed backing file. `generation` tells the devices of one slot apart.
pub fn describe(
    device: Device,
    directory: &Path,
    generation: u64,
) -> Result<(Option<Value>, Value)> {
    let mut memory = None;
    let mut properties = match device.model {
        Model::Ivshmem(size) => {
            let path = device.backing_file(directory);
            File::create_new(&path)?.set_len(size)?;
            let id = format!("{}-memory{generation}", device.id);
            memory = Some(json!({
                "qom-type": "memory-backend-file", "id": id, "mem-path": path, "size": size,
                "share": true,
            }));
            json!({"driver": "ivshmem-plain", "memdev": id})
        }
        Model::Edu(bits) => json!({"driver": "edu", "dma_mask": (1u64 << bits) - 1}),
        Model::E1000e => json!({"driver": "e1000e", "romfile": ""}),
        Model::Nvme => json!({"driver": "nvme", "serial": "0", "cmb_size_mb": 16, "drive": DISK}),
        Model::BochsDisplay => json!({"driver": "bochs-display", "romfile": ""}),
        Model::ConnectX => json!({"driver": "connectx"}),
    };
    properties["id"] = device.id.into();
    properties["bus"] = device.bus.into();
    properties["addr"] = device.bdf.rsplit(':').next().into();
    Ok((memory, properties))
}

struct Arguments {
    command: Command,
    /// QEMU's ends of its sockets.
    inherited: Vec<UnixStream>,
}

impl Arguments {
    fn add(&mut self, option: &str, value: impl ToString) {
        self.command.arg(option).arg(value.to_string());
    }

    fn inherit(&mut self, socket: UnixStream) -> i32 {
        let number = socket.as_raw_fd();
        self.inherited.push(socket);
        number
    }

    fn socket(&mut self, id: &str) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let number = self.inherit(theirs);
        self.add("-chardev", format!("socket,id={id},fd={number}"));
        Ok(ours)
    }

    fn platform(&mut self, machine: &Machine, kvm: bool) {
        self.command
            .args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        self.add("-display", "none");
        self.add("-accel", if kvm { "kvm" } else { "tcg" });
        let cpus = if machine.icount { 1 } else { machine.cpus };
        // Linux warns of cores that share a cache and lie in two nodes.
        let sockets = if machine.numa { cpus } else { 1 };
        self.add("-smp", format!("{cpus},sockets={sockets}"));
        if machine.icount {
            self.add("-icount", "shift=0,sleep=off");
        }
        match Arch::current() {
            Arch::Amd64 => self.q35(machine),
            Arch::Arm64 => self.virt(machine),
        }
    }

    fn virt(&mut self, machine: &Machine) {
        let iommu = match machine.iommu {
            Iommu::Off => "none",
            _ => "smmuv3",
        };
        self.add("-machine", format!("virt,gic-version=3,iommu={iommu}"));
        // It has pages of 16 KiB, and none of the newer features that are slow to emulate.
        self.add("-cpu", "cortex-a76");
    }

    fn q35(&mut self, machine: &Machine) {
        self.add(
            "-machine",
            "q35,sata=off,smbus=off,i8042=off,kernel-irqchip=split",
        );
        let cpu = match machine.cpu {
            Cpu::Epyc => "EPYC,vendor=AuthenticAMD,phys-bits=39",
            Cpu::Westmere => "Westmere,vendor=GenuineIntel",
        };
        // While one emulated CPU changes the memory map, QEMU 10.0 can send another's MMIO to the
        // wrong device. An end-of-interrupt that is lost that way stops the CPU's timer for good. An
        // x2APIC has no MMIO, and Linux uses it only with interrupt remapping.
        let x2apic = if machine.icount { "off" } else { "on" };
        self.add("-cpu", format!("{cpu},x2apic={x2apic},check=off"));
        // A lost notification leaves a request to the host unanswered. Legacy virtio uses I/O ports.
        for model in ["virtio-9p-pci", "virtio-serial-pci"] {
            self.add("-global", format!("{model}.disable-modern=on"));
        }
        let translation = if machine.iommu == Iommu::Off {
            "off"
        } else {
            "on"
        };
        self.add(
            "-device",
            format!(
                "intel-iommu,aw-bits=48,intremap=on,eim={x2apic},dma-translation={translation}"
            ),
        );
    }

    fn memory(&mut self, machine: &Machine, mib: u32) {
        self.add("-m", mib);
        for node in (0..2).filter(|_| machine.numa) {
            let half = format!("memory-backend-ram,id=node{node},size={}M", mib / 2);
            self.add("-object", half);
            self.add("-numa", format!("node,memdev=node{node},cpus={node}"));
        }
    }

    /// The buses are numbered in this order, which gives the addresses in [`device`].
    fn bridges(&mut self) {
        for port in 1..=4 {
            self.add(
                "-device",
                format!("pcie-root-port,id=port{port},chassis={port},addr=1{port}"),
            );
        }
        self.add("-device", "x3130-upstream,id=switch,bus=port4");
        for port in 0..2 {
            let bridge = format!("id=downstream{port},bus=switch,chassis=5,slot={port}");
            self.add("-device", format!("xio3130-downstream,{bridge}"));
        }
    }

    fn devices(&mut self, directory: &Path) -> Result<()> {
        let disk = device::NVME.backing_file(directory);
        File::create_new(&disk)?.set_len(device::DISK_SIZE)?;
        let cache = json!({"no-flush": true});
        self.add(
            "-blockdev",
            json!({"driver": "file", "node-name": DISK, "filename": disk, "cache": cache}),
        );
        for &device in device::ALL {
            let (memory, properties) = describe(device, directory, 0)?;
            if let Some(memory) = memory {
                self.add("-object", memory);
            }
            self.add("-device", properties);
        }
        Ok(())
    }

    fn file_systems(&mut self, machine: &Machine, directory: &Path) {
        let always = [
            ("src", Path::new("/src"), "on"),
            ("cache", Path::new("/cache"), "on"),
            ("host", directory, "off"),
        ];
        let share = machine.share.as_deref().map(|path| ("share", path, "off"));
        for (slot, (tag, path, read_only)) in (0x18..).zip(always.into_iter().chain(share)) {
            let path = path.to_string_lossy().replace(',', ",,");
            let options = format!("readonly={read_only},security_model=none,multidevs=remap");
            self.add("-fsdev", format!("local,id={tag},path={path},{options}"));
            self.add(
                "-device",
                format!("virtio-9p-pci,fsdev={tag},mount_tag={tag},addr={slot:x}"),
            );
        }
    }

    fn connectx(
        &mut self,
        model: &Path,
        machine: &Machine,
        directory: &Path,
        link: Option<&Link>,
    ) -> Result<()> {
        self.command.env("LD_PRELOAD", model);
        self.add("-device", "pcie-root-port,id=port5,chassis=6,addr=15");
        let (_, mut properties) = describe(device::CONNECTX, directory, 0)?;
        properties["prompt"] = machine.icount.into();
        if let Some(link) = link {
            properties["lid"] = link.number.into();
            properties["cable"] = self.inherit(link.infiniband.try_clone()?).into();
        }
        self.add("-device", properties);
        Ok(())
    }

    fn link(
        &mut self,
        Link {
            ethernet, number, ..
        }: Link,
    ) {
        let socket = self.inherit(ethernet);
        self.add(
            "-netdev",
            format!("stream,id=link,addr.type=fd,addr.str={socket}"),
        );
        let card = format!("netdev=link,mac=52:54:00:00:00:{number:02x},romfile=,addr=1c");
        self.add("-device", format!("virtio-net-pci,speed=10000,{card}"));
    }

    fn spawn(mut self) -> Result<Child> {
        let inherited = self.inherited;
        let prepare = move || {
            for socket in &inherited {
                fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
            }
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        };
        // SAFETY: The closure only makes system calls, and allocates nothing.
        unsafe { self.command.pre_exec(prepare) }
            .spawn()
            .context("starting QEMU")
    }
}

/// Starts QEMU, with its files in `directory`. It dies with the calling thread.
pub fn start(
    image: &Image,
    machine: &Machine,
    directory: &Path,
    link: Option<Link>,
    kvm: bool,
) -> Result<Started> {
    let mut qemu = Arguments {
        command: Command::new(match Arch::current() {
            Arch::Amd64 => "qemu-system-x86_64",
            Arch::Arm64 => "qemu-system-aarch64",
        }),
        inherited: Vec::new(),
    };
    qemu.platform(machine, kvm);
    qemu.memory(machine, image.base.memory_mib);
    if machine.non_coherent {
        let tree = device_tree::non_coherent(&qemu.command, directory)?;
        qemu.add("-dtb", tree.display());
    }
    qemu.bridges();
    qemu.devices(directory)?;
    if let Some(model) = &image.connectx {
        qemu.connectx(model, machine, directory, link.as_ref())?;
    }
    qemu.file_systems(machine, directory);
    if let Some(link) = link {
        qemu.link(link);
    }
    qemu.add("-kernel", image.base.image.display());
    qemu.add("-initrd", image.initramfs.display());
    qemu.add(
        "-append",
        machine.kernel_command_line(image.base.series, image.route_argument()),
    );

    let (console, agent, qmp) = (
        qemu.socket("console")?,
        qemu.socket("agent")?,
        qemu.socket("qmp")?,
    );
    qemu.add("-serial", "chardev:console");
    qemu.add("-mon", "qmp,mode=control");
    qemu.add("-device", "virtio-serial-pci,max_ports=2,addr=17");
    qemu.add("-device", "virtserialport,chardev=agent,nr=1");
    let log = File::create(directory.join(LOG))?;
    if machine.terminal {
        qemu.add("-chardev", "stdio,id=terminal,signal=off");
        qemu.add("-device", "virtconsole,chardev=terminal,nr=0");
    } else {
        qemu.command.stdin(Stdio::null()).stdout(log.try_clone()?);
    }
    qemu.command.stderr(log);
    Ok(Started {
        child: qemu.spawn()?,
        console,
        agent,
        qmp,
    })
}
