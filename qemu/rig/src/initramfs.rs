// SPDX-License-Identifier: MIT OR Apache-2.0

//! Packs the guest's init with just what it needs to reach the real root.

use crate::kernel::Base;
use crate::{Arch, command, step};
use anyhow::Result;
use std::fs;
use std::path::Path;

fn libraries() -> [String; 3] {
    let arch = Arch::current();
    let loader = match arch {
        Arch::Amd64 => "lib64/ld-linux-x86-64.so.2",
        Arch::Arm64 => "lib/ld-linux-aarch64.so.1",
    };
    let library = |name| format!("lib/{}/{name}", arch.triplet());
    [
        loader.into(),
        library("libc.so.6"),
        library("libgcc_s.so.1"),
    ]
}

/// What Debian's kernel needs to reach the host and the root, in loading order. A kernel has
/// built in those that it has no file for.
const MODULES: &[&str] = &[
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci",
    "drivers/char/virtio_console",
    "fs/netfs/netfs",
    "fs/fscache/fscache",
    "net/9p/9pnet",
    "net/9p/9pnet_virtio",
    "fs/9p/9p",
    "fs/overlayfs/overlay",
];

/// Writes the archive to `out`. Nothing in it is compressed: the host unpacks far faster.
pub fn pack(base: &Base, guest_root: &Path, init: &Path, out: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path();
    fs::create_dir(root.join("modules"))?;
    fs::copy(init, root.join("init"))?;
    for library in libraries() {
        let copy = root.join(&library);
        fs::create_dir_all(copy.with_file_name(""))?;
        fs::copy(guest_root.join(library), copy)?;
    }
    for (position, module) in MODULES.iter().enumerate() {
        let packed = base.modules.join(format!("kernel/{module}.ko.xz"));
        let plain = packed.with_extension("");
        let copy = root.join(format!("modules/{position:02}.ko.xz"));
        if plain.exists() {
            fs::copy(plain, copy.with_extension(""))?;
        } else if packed.exists() {
            fs::copy(packed, &copy)?;
            step::capture(command!("unxz", copy))?;
        }
    }
    let archive = r#"find . | cpio --quiet --create --format=newc --file="$0""#;
    step::capture(command!("sh", "-c", archive, out).current_dir(root))?;
    Ok(())
}
