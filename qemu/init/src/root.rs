// SPDX-License-Identifier: MIT OR Apache-2.0

//! From the initramfs to a writable root, laid over the host's read-only trees.

use anyhow::{Context, Result};
use nix::kmod::{ModuleInitFlags, finit_module};
use nix::mount::{MsFlags, mount};
use peermem_harness::protocol::message::{HOST_DIRECTORY, Setup};
use std::fs::{self, File};
use std::os::unix::fs::{chroot, symlink};

fn mount_new(kind: &str, source: &str, target: &str, options: &str) -> Result<()> {
    fs::create_dir_all(target)?;
    mount(
        Some(source),
        target,
        Some(kind),
        MsFlags::MS_NOATIME,
        Some(options),
    )
    .with_context(|| format!("mounting {source} at {target}"))
}

fn mount_host(tag: &str, target: &str, options: &str) -> Result<()> {
    let options = format!("trans=virtio,msize=512000,access=client,{options}");
    mount_new("9p", tag, target, &options)
}

fn move_mount(from: &str, to: &str) -> Result<()> {
    fs::create_dir_all(to)?;
    mount(Some(from), to, None::<&str>, MsFlags::MS_MOVE, None::<&str>)
        .with_context(|| format!("moving {from} to {to}"))
}

/// Mounts `/dev` and loads the file system modules, whose names sort in loading order.
pub fn prepare_initramfs() -> Result<()> {
    mount_new("devtmpfs", "devtmpfs", "/dev", "")?;
    let mut modules = fs::read_dir("/modules")?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    modules.sort();
    for module in modules {
        finit_module(File::open(&module)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("loading {}", module.display()))?;
    }
    Ok(())
}

/// Builds the root, enters it and mounts everything else.
pub fn switch(setup: &Setup) -> Result<()> {
    mount_host("src", "/src", "ro,cache=loose")?;
    mount_host("cache", "/cache", "ro,cache=loose")?;
    mount_new("tmpfs", "tmpfs", "/changes", "")?;
    fs::create_dir("/changes/upper")?;
    fs::create_dir("/changes/work")?;
    let layers = std::env::join_paths(&setup.layers)?;
    let options = format!(
        "lowerdir={},upperdir=/changes/upper,workdir=/changes/work",
        layers.to_string_lossy()
    );
    mount_new("overlay", "overlay", "/new", &options)?;
    for kept in ["/dev", "/src", "/cache"] {
        move_mount(kept, &format!("/new{kept}"))?;
    }
    std::env::set_current_dir("/new")?;
    move_mount(".", "/")?;
    chroot(".")?;

    for (kind, target, options) in [
        ("proc", "/proc", ""),
        ("sysfs", "/sys", ""),
        ("debugfs", "/sys/kernel/debug", ""),
        ("tracefs", "/sys/kernel/tracing", ""),
        ("securityfs", "/sys/kernel/security", ""),
        ("cgroup2", "/sys/fs/cgroup", ""),
        ("devpts", "/dev/pts", ""),
        ("tmpfs", "/dev/shm", ""),
        ("tmpfs", "/run", "mode=755"),
        ("tmpfs", "/tmp", ""),
    ] {
        mount_new(kind, kind, target, options)?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("fd/{number}"), format!("/dev/{name}"))?;
    }
    mount_host("host", HOST_DIRECTORY, "cache=none")?;
    if setup.share {
        mount_host("share", "/share", "cache=mmap")?;
    }
    Ok(())
}
