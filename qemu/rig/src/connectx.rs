// SPDX-License-Identifier: MIT OR Apache-2.0

//! Builds the emulated ConnectX for the sysroot's QEMU.

use crate::cache::{self, Key};
use crate::kernel::Base;
use crate::{Kernel, Series, command, step};
use anyhow::Result;
use std::path::{Path, PathBuf};

/// QEMU has no stable interface for devices, so these are of the very version that is installed.
fn qemu_headers() -> Result<PathBuf> {
    let script = "qemu/steps/fetch-qemu-headers";
    let format = "--showformat=${source:Version}";
    let version = step::capture(command!("dpkg-query", "--show", format, "qemu-system-x86"))?;
    let key = Key::default().value(&version).contents(script)?;
    let entry = cache::entry("qemu-headers", key, |out| {
        step::run(
            "Downloading QEMU's headers",
            command!(script, out, &version),
        )
    })?;
    Ok(entry.join("include"))
}

/// Returns the library for QEMU to preload. It takes its layouts from the source of `series`, or
/// from that of 6.12 if `series` is too old to name them all.
pub fn build(series: Series) -> Result<PathBuf> {
    let script = "qemu/steps/build-connectx";
    let linux = Base::obtain(series.version().max(Series::Linux6_12), Kernel::Stock)?;
    let headers = qemu_headers()?;
    let key = Key::default()
        .value((&linux.source, &headers))
        .contents(script)?
        .contents("qemu/connectx")?
        .contents("qemu/harness/src/protocol/connectx.rs")?;
    let out = Path::new("/src/build").join(&linux.name).join("connectx");
    cache::refresh(&out, &key, || {
        step::run(
            "Building the emulated ConnectX",
            command!(script, &out, &linux.source, &headers),
        )
    })?;
    Ok(out.join("connectx.so"))
}
