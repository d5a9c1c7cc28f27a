// SPDX-License-Identifier: MIT OR Apache-2.0

//! Edits the device tree that QEMU makes for an arm64 machine.

use crate::{command, step};
use anyhow::Result;
use peermem_harness::protocol::reserved::{CARVEOUT, FRAMES};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Writes the tree of the machine `non-coherent` into `directory`. `qemu` describes the platform.
///
/// Linux believes the tree, and maintains its caches. QEMU has none, so that changes no data.
pub fn non_coherent(qemu: &Command, directory: &Path) -> Result<PathBuf> {
    let tree = directory.join("machine.dtb");
    let dump = format!("dumpdtb={}", tree.display());
    step::capture(command!(qemu.get_program(), "-machine", dump).args(qemu.get_args()))?;
    let edit = |line: &str| step::capture(command!("fdtput", &tree).args(line.split(' ')));

    // A node inherits this from its parent.
    edit("-d / dma-coherent")?;
    edit("-d /pcie@10000000 dma-coherent")?;

    edit("-c /reserved-memory")?;
    for property in ["#address-cells 2", "#size-cells 2", "ranges"] {
        edit(&format!("/reserved-memory {property}"))?;
    }
    for (memory, properties) in [
        (FRAMES, &["compatible shared-dma-pool", "reusable"][..]),
        (CARVEOUT, &["no-map"]),
    ] {
        let node = format!("/reserved-memory/{}", memory.node());
        edit(&format!("-c {node}"))?;
        let (start, length) = (memory.start, memory.length);
        edit(&format!("-tx {node} reg 0 {start:x} 0 {length:x}"))?;
        for property in properties {
            edit(&format!("-ts {node} {property}"))?;
        }
    }
    Ok(tree)
}
