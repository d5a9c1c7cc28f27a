// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writes a file's bytes to the start of a mapping of another, by RMA through libfabric.
//!
//! With an event, which is `mprotect` or a shell command, the mapping is registered and closed once
//! before that event, so that libfabric may have its MR in the cache.

use anyhow::{Context, Result, bail, ensure};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mprotect};
use peermem_fabric::{Domain, Loopback};
use std::fs::{self, File};
use std::process::Command;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, source, target, events @ ..] = &arguments[..] else {
        bail!("usage: peermem-fabric-write IP-ADDRESS SOURCE-FILE TARGET-FILE [EVENT]...");
    };
    let mut bytes = fs::read(source).with_context(|| format!("reading {source}"))?;
    let file = File::options().read(true).write(true).open(target);
    let file = file.with_context(|| format!("opening {target}"))?;
    let (length, protection) = (bytes.len(), ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
    // SAFETY: the kernel picks an unused address.
    let mapping = unsafe {
        mmap(
            None,
            length.try_into()?,
            protection,
            MapFlags::MAP_SHARED,
            file,
            0,
        )
    }?;

    let domain = Domain::open(address)?;
    // SAFETY: nothing else uses the bytes, and they outlive the registration.
    let from = unsafe { domain.register(bytes.as_mut_ptr(), length) }?;
    // SAFETY: nothing else uses the mapping, and it is never unmapped.
    let register_target = || unsafe { domain.register(mapping.as_ptr().cast(), length) };
    for event in events {
        drop(register_target()?);
        if event == "mprotect" {
            for protection in [ProtFlags::PROT_READ, protection] {
                // SAFETY: no reference points into the mapping.
                unsafe { mprotect(mapping, length, protection) }?;
            }
        } else {
            let status = Command::new("sh").args(["-c", event]).status()?;
            ensure!(status.success(), "the command failed");
        }
    }
    Loopback::new(&domain)?.write(&from, &register_target()?)
}
