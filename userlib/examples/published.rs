// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registers a region that an administrator published, and waits until it is taken back.
//!
//! Usage: `published NAME`. It needs no privilege, only permission on `/dev/peermem-NAME`.

use anyhow::{Context, Result};
use peermem::{Access, Region};
use peermem_verbs::{Device, ProtectionDomain};

fn main() -> Result<()> {
    let name = std::env::args().nth(1).context("usage: published NAME")?;
    let domain = ProtectionDomain::new(&Device::open_first()?)?;

    let region = Region::open(&name)?;
    let mr = region.map()?.register(&domain, Access::READ_WRITE)?;
    println!(
        "{} bytes at {:#x} have rkey {:#x}",
        mr.length(),
        mr.address(),
        mr.rkey()
    );

    if let Some(reason) = region.wait(None)? {
        println!("revoked because {}", reason.describe());
    }
    Ok(())
}
