// SPDX-License-Identifier: MIT OR Apache-2.0

//! Failures in what is not an ioctl: open, mmap, a page fault, read, write and munmap.

use super::Injector;
use crate::support::*;
use anyhow::Result;
use nix::sys::mman::{MapFlags, ProtFlags};
use peermem::sys::{PEERMEM_STATE_REVOKED, PEERMEM_STATUS_OFFSET};
use peermem::{Cause, Control, Options, Permissions, Reason, Region};
use peermem_harness::guest_test;
use peermem_verbs::Access;
use std::cell::RefCell;
use std::os::unix::fs::FileExt;

const LENGTH: usize = 2 * PAGE;

fn mmap(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, LENGTH)?;
    let (bytes, dmabuf) = (memory.fill(0)?, memory.region().export()?);
    for (name, file) in [("region", &memory.file), ("dma-buf", &dmabuf.into())] {
        Injector::sweep_allocations(
            ("mmap", name),
            || Ok(()),
            |()| Ok(Mmap::shared(file, 0, LENGTH)?),
            |(), map| {
                if let Some(map) = map {
                    assert_bytes(&map.read(0, LENGTH), &bytes);
                }
                Ok(())
            },
        )?;
    }
    // The kernel repeats a fault that found no memory. SIGBUS would pass for a revocation.
    Injector::sweep("a page fault", |injector, nth| {
        let map = Mmap::shared(&memory.file, 0, LENGTH)?;
        let (byte, injected) = injector.inject(nth, || map.read(PAGE, 1))?;
        assert_eq!(byte[0], bytes[PAGE]);
        Ok(injected)
    })
}
for_kinds!(mmap: Bar, Cma; kernels = [Debug]);

/// One page, since the kernel has a second way to allocate a longer buffer. RAM needs none.
#[guest_test(kernels = [Debug])]
fn read_and_write() -> Result<()> {
    let memory = Memory::new(Kind::Bar, PAGE)?;
    let bytes = pattern(0, PAGE);
    Injector::sweep_allocations(
        "write",
        || memory.fill(1),
        |_| Ok(memory.file.write_at(&bytes, 0)?),
        |before, count| {
            let count = count.unwrap_or(0);
            let expected = [&bytes[..count], &before[count..]].concat();
            assert_bytes(&memory.contents()?, &expected);
            Ok(())
        },
    )?;
    Injector::sweep_allocations(
        "read",
        || Ok(RefCell::new(vec![0; PAGE])),
        |found| Ok(memory.file.read_at(&mut found.borrow_mut(), 0)?),
        |found, count| {
            let count = count.unwrap_or(0);
            assert_bytes(&found.borrow()[..count], &bytes[..count]);
            Ok(())
        },
    )
}

/// The page is made by the first mmap, so each round needs a region that has had none.
#[guest_test(kernels = [Debug])]
fn status_page() -> Result<()> {
    let control = Control::open()?;
    let (protection, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
    Injector::sweep_allocations(
        "mmap of the status page",
        || raw::bare_region(&control),
        |file| {
            Ok(Mmap::new(
                file,
                PEERMEM_STATUS_OFFSET,
                PAGE,
                protection,
                flags,
            )?)
        },
        |file, map| {
            let region = Region::from_fd(file)?;
            region.revoke()?;
            let revoked = PEERMEM_STATE_REVOKED.to_ne_bytes();
            if let Some(map) = map {
                assert_bytes(&map.read(0, revoked.len()), &revoked);
            }
            assert_revoked(&region, Reason::Requested)
        },
    )
}

#[guest_test(kernels = [Debug])]
fn open() -> Result<()> {
    const NAME: &str = "swept";
    let (uid, gid, mode) = (0, 0, 0o600);
    let region = Memory::create(Kind::Host, PAGE, Options::default())?;
    region.publish(NAME, Permissions { uid, gid, mode })?;
    let swept = Injector::sweep_allocations(
        "open of a published region",
        || Ok(()),
        |()| Ok(Region::open(NAME)?),
        |(), opened| {
            if let Some(opened) = opened {
                assert_eq!(opened.id(), region.id());
            }
            Ok(())
        },
    );
    Control::open()?.unpublish(NAME)?;
    swept
}

/// Cutting a hole needs new VMAs. Whether or not that works, the MR must agree with the mapping.
#[guest_test(kernels = [Debug])]
fn munmap_of_an_adopted_page() -> Result<()> {
    let nic = Nic::open()?;
    Injector::sweep_allocations(
        "munmap",
        || {
            let memory = Memory::new(Kind::Sysfs, 3 * PAGE)?;
            Ok((nic.register(&memory.map, Access::READ_WRITE)?, memory))
        },
        |(_, memory)| Ok(memory.map.unmap(PAGE, PAGE)?),
        |(mr, memory), unmapped| match unmapped {
            Some(()) => {
                nic.assert_dead(mr.remote(0));
                Ok(())
            }
            None => nic.assert_reaches(mr.remote(0), &memory),
        },
    )
}

/// Returns whether any fault made the region fail for want of pages.
fn sweep_host_region() -> Result<bool> {
    let (control, length, mut exhausted) = (Control::open()?, 2 * MIB + PAGE, false);
    Injector::sweep("a host region", |injector, nth| {
        let create = || control.create_host(length as u64, Options::default());
        let (result, injected) = injector.inject(nth, create)?;
        match result {
            Ok(region) => {
                let map = Mmap::shared(&region, 0, length)?;
                for at in [0, MIB, 2 * MIB] {
                    assert_bytes(&map.read(at, PAGE), &[0; PAGE]);
                }
            }
            Err(error) => exhausted |= error.cause() == Some(Cause::HostExhausted),
        }
        assert_eq!(control.module()?.host_bytes, 0, "fault {nth}");
        Ok(injected)
    })?;
    Ok(exhausted)
}

/// A huge block that cannot be had is made up of smaller ones. A single page cannot be.
#[guest_test(kernels = [Debug])]
fn pages_of_a_host_region() -> Result<()> {
    // A slab that grows in one attempt shifts the count, so a sweep can step over the single page.
    for _ in 0..10 {
        if sweep_host_region()? {
            return Ok(());
        }
    }
    anyhow::bail!("no page allocation was failed")
}
