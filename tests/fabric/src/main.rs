// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writes a file's bytes to the start of a mapping of another, by RMA through libfabric.

use anyhow::{Context, Result, bail};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use peermem_fabric::{Domain, Loopback};
use std::fs::{self, File};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, source, target] = &arguments[..] else {
        bail!("usage: peermem-fabric-write IP-ADDRESS SOURCE-FILE TARGET-FILE");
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
    let to = unsafe { domain.register(mapping.as_ptr().cast(), length) }?;
    Loopback::new(&domain)?.write(&from, &to)
}
