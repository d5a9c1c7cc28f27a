// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a distribution would do at boot: users, the network, the RDMA NIC and the module.

use anyhow::{Context, Result, ensure};
use peermem_harness::protocol::{LOAD_MODULE, NicKind, message::Setup};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::Command;

const USERS: &str = "member:x:1000:1000::/tmp:/bin/sh\noutsider:x:1001:1001::/tmp:/bin/sh\n";
const GROUPS: &str = "member:x:1000:\noutsider:x:1001:\n";

fn run_words(words: &[&str]) -> Result<()> {
    let (program, arguments) = words.split_first().context("an empty command")?;
    let status = Command::new(program)
        .args(arguments)
        .env("PATH", "/usr/sbin:/usr/bin")
        .status()
        .with_context(|| format!("starting {words:?}"))?;
    ensure!(status.success(), "{words:?} failed: {status}");
    Ok(())
}

/// Runs a command line that needs no quoting.
fn run(line: &str) -> Result<()> {
    run_words(&line.split(' ').collect::<Vec<_>>())
}

fn add_users() -> Result<()> {
    let mut users = File::options().append(true).open("/etc/passwd")?;
    users.write_all(USERS.as_bytes())?;
    let groups: String = fs::read_to_string("/etc/group")?
        .lines()
        .flat_map(|line| {
            [
                line,
                if line.starts_with("rdma:") {
                    "member\n"
                } else {
                    "\n"
                },
            ]
        })
        .collect();
    Ok(fs::write("/etc/group", groups + GROUPS)?)
}

/// Makes each PCI device answer at its BARs, and each bridge forward DMA. On x86 the firmware has
/// done that, but an arm64 guest boots without any.
fn enable_pci() -> Result<()> {
    const COMMAND: u64 = 4;
    const MEMORY: u8 = 1 << 1;
    const BUS_MASTER: u8 = 1 << 2;

    for device in fs::read_dir("/sys/bus/pci/devices")? {
        let device = device?.path();
        let is_bridge = device.join("pci_bus").exists();
        let config = File::options()
            .read(true)
            .write(true)
            .open(device.join("config"))?;
        let mut command = [0];
        config.read_exact_at(&mut command, COMMAND)?;
        command[0] |= MEMORY | if is_bridge { BUS_MASTER } else { 0 };
        config.write_all_at(&command, COMMAND)?;
    }
    Ok(())
}

fn start_network(setup: &Setup) -> Result<()> {
    let (driver, create) = if setup.linked {
        ("virtio_net", "")
    } else {
        (
            "veth",
            "link add eth0 type veth peer unused\nlink set unused up\n",
        )
    };
    let rdma_drivers = match setup.nic {
        NicKind::Rxe => "rdma_rxe",
        NicKind::ConnectX => "mlx5_core mlx5_ib",
    };
    run(&format!("modprobe -a {driver} {rdma_drivers} rdma_ucm"))?;
    // Jumbo frames allow RoCE's largest packets, which cost an emulated CPU the least.
    let script = format!(
        "link set lo up\n{create}address add {}/24 dev eth0\nlink set eth0 mtu 9000 up\n",
        setup.address
    );
    fs::write("/run/network", script)?;
    run("ip -batch /run/network")?;
    if setup.nic == NicKind::Rxe {
        run("rdma link add rxe0 type rxe netdev eth0")?;
    }
    let name = setup.nic.device_name();
    let is_up = fs::exists(format!("/sys/class/infiniband/{name}"))?;
    ensure!(is_up, "the driver did not bring up {name}");
    Ok(())
}

/// Makes the guest ready for programs.
pub fn furnish(setup: &Setup) -> Result<()> {
    add_users().context("adding users")?;
    if cfg!(target_arch = "aarch64") {
        enable_pci().context("enabling PCI devices")?;
    }
    start_network(setup)?;
    if setup.load_peermem {
        run_words(&LOAD_MODULE)?;
    }
    // The boot is quiet for speed. From here on the host sees all but debug messages.
    Ok(fs::write("/proc/sys/kernel/printk", "7")?)
}
