// SPDX-License-Identifier: MIT OR Apache-2.0

//! Placed regions, and exports of a ring.

use super::Injector;
use crate::edu::{Driver, Importer};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Control, Options, sys};
use peermem_harness::guest_test;
use std::os::fd::{FromRawFd, OwnedFd};

#[guest_test(kernels = [Debug])]
fn placed_regions() -> Result<()> {
    let control = Control::open()?;
    let options = Options::default().numa_node(0).below(1 << 40);
    for (create, options) in [
        (
            Control::create_cma as fn(&_, _, _) -> _,
            options.align(2 * MIB as u64),
        ),
        (Control::create_host, options),
    ] {
        Injector::sweep("a placed region", |injector, nth| {
            let (result, injected) =
                injector.inject(nth, || create(&control, 4 * PAGE as u64, options))?;
            match result {
                Ok(region) => assert_eq!(region.info()?.numa_node, Some(0)),
                Err(error) => {
                    let errno = Errno::from_raw(error.errno());
                    let clean = matches!(errno, Errno::ENOMEM | Errno::EFAULT | Errno::ENOSPC);
                    assert!(injected && clean, "fault {nth}: {error}");
                }
            }
            wait_until("it is freed", || Ok(ram_bytes()? == 0))?;
            Ok(injected)
        })?;
    }
    Ok(())
}

#[guest_test(kernels = [Debug], seconds = 300)]
fn import_of_a_ring() -> Result<()> {
    let (driver, region) = (
        Driver::load()?,
        Memory::create(Kind::Host, 2 * PAGE, Options::default())?,
    );
    let import = |(): &()| {
        let mut ring = sys::peermem_export::default();
        ring.header.flags = sys::PEERMEM_EXPORT_RING | sys::PEERMEM_EXPORT_PINNED;
        let answer = sys::call(&region, sys::PEERMEM_EXPORT, ring, "export")?;
        // SAFETY: the call has just made the descriptor.
        let dmabuf = unsafe { OwnedFd::from_raw_fd(answer.out_fd) };
        driver.edu().import(Importer::Dynamic, dmabuf, 0, 4 * PAGE)
    };
    Injector::sweep_allocations(
        "a ring",
        || Ok(()),
        import,
        |(), mr| {
            mr.map(|mr| mr.layout())
                .transpose()?
                .inspect(|it| assert_eq!(it.total_length, 4 * PAGE as u64));
            Ok(())
        },
    )
}
