// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the habits of stock mlx5 bear on a revocation.

use super::LENGTH;
use crate::support::*;
use anyhow::{Result, bail};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use peermem::{Access, Cause, Control, Mapping, Mr, Reason, Region, Request};
use peermem_harness::connectx::{Count, count};
use peermem_harness::{Series, guest_test, series};
use peermem_verbs::Remote;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;

type Map = fn(&Region) -> peermem::Result<Mapping>;

/// Each leaves it to the module where a mapping goes, as a plain `mmap` does.
const WAYS_TO_MAP: [Map; 2] = [|region| region.map(), |region| region.map_ring()];

/// The driver has a pool of keys for each size of table, so all these MRs have one page.
fn first_page() -> Request {
    Request::new(Access::READ_WRITE).range(0, PAGE)
}

/// What a peer still knows once a region has been revoked and its holder has let go of it, and the
/// length of the mapping that was there.
fn stale_grant(nic: &Nic, map: Map) -> Result<(Remote, usize)> {
    let memory = Memory::new(Kind::Host, PAGE)?;
    let mapping = map(memory.region())?;
    let mr = mapping.register(&nic.domain, first_page())?;
    nic.assert_reaches(remote(&mr), &memory)?;
    memory.region().revoke()?;
    Ok((remote(&mr), mapping.length()))
}

/// Registers until the driver hands out `key` again.
fn heir_of(key: u32, register: impl Fn() -> peermem::Result<Mr>) -> Result<Mr> {
    let mut others = Vec::new();
    while others.len() < 100 {
        let mr = register()?;
        if mr.rkey() == key {
            return Ok(mr);
        }
        others.push(mr);
    }
    bail!("the key {key:#x} did not come back")
}

fn register_page(nic: &Nic, start: *mut u8) -> peermem::Result<Mr> {
    // SAFETY: Rust keeps nothing in a test's mapping.
    unsafe { peermem::register_pointer(&nic.domain, start, PAGE, Access::READ_WRITE) }
}

#[guest_test(nics = [ConnectX], dmabuf_route, kernels = [Distro])]
fn old_key_and_address_miss_the_next_region() -> Result<()> {
    let nic = Nic::open()?;
    for map in WAYS_TO_MAP {
        let (stale, _) = stale_grant(&nic, map)?;
        let next = Memory::new(Kind::Host, PAGE)?;
        let mapping = map(next.region())?;
        let heir = heir_of(stale.key, || mapping.register(&nic.domain, first_page()))?;
        nic.assert_dead(stale);
        assert_bytes(&next.contents()?, &[0; PAGE]);
        nic.assert_reaches(remote(&heir), &next)?;
    }
    Ok(())
}

#[guest_test(nics = [ConnectX], dmabuf_route, kernels = [Distro])]
fn old_key_and_address_miss_ordinary_memory() -> Result<()> {
    let nic = Nic::open()?;
    let protection = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    for map in WAYS_TO_MAP {
        let (stale, length) = stale_grant(&nic, map)?;
        let size = NonZeroUsize::new(length).expect("it has pages");
        // SAFETY: the kernel picks the address.
        let start = unsafe { mmap_anonymous(None, size, protection, MapFlags::MAP_PRIVATE) }?;
        let heir = heir_of(stale.key, || register_page(&nic, start.as_ptr().cast()))?;
        nic.assert_dead(stale);
        assert_bytes(&nic.read(remote(&heir), PAGE)?, &[0; PAGE]);
    }
    Ok(())
}

/// The limit of that protection, which also shows that only the address gives it.
#[guest_test(nics = [ConnectX], dmabuf_route, kernels = [Distro])]
fn old_key_reaches_the_next_mr_at_a_fixed_address() -> Result<()> {
    let (nic, old) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let register = || register_page(&nic, old.map.as_ptr());
    let mr = register()?;
    let stale = remote(&mr);
    old.region().revoke()?;
    nic.assert_dead(stale);
    mr.deregister()?;

    let next = Memory::new(Kind::Host, PAGE)?;
    old.map.overlay(0, &next.file, 0, PAGE)?;
    let _heir = heir_of(stale.key, register)?;
    nic.assert_reaches(stale, &next)
}

/// For each access the driver asks the module to map the dma-buf again.
#[guest_test(nics = [ConnectX], dmabuf_route)]
fn late_access_is_no_refused_registration() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Bar, LENGTH)?);
    let refusals = || anyhow::Ok(Control::open()?.module()?.total_refusals);
    let dmabuf = memory.region().export()?;
    let import = || {
        let access = Access::READ_WRITE;
        peermem::register_dmabuf(&nic.domain, dmabuf.as_fd(), 0, LENGTH, 0, access)
    };
    let mr = import()?;
    memory.region().revoke()?;

    let before = (refusals()?, count(Count::Faults)?);
    nic.assert_dead(remote(&mr));
    assert_eq!(count(Count::Faults)?.wrapping_sub(before.1), 2);
    assert_eq!(refusals()?, before.0);

    refused(import(), Errno::EKEYREVOKED, Cause::Revoked);
    assert_eq!(refusals()?, before.0 + 1);
    Ok(())
}

/// In Linux 6.1, a revoke that meets a deregistration makes the driver clear a key that it has freed.
#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn driver_is_revoked_or_needs_a_pinned_export() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, LENGTH)?);
    let (region, request) = (memory.region(), Request::new(Access::READ_WRITE));
    let plain = region.map()?.register(&nic.domain, request);
    let pinned = region.map()?.register(&nic.domain, request.pinned())?;
    nic.assert_reaches(remote(&pinned), &memory)?;
    refused(region.revoke(), Errno::EBUSY, Cause::Pinned);

    let left = raw::force_revoke(region)?.expect("the pinned dma-buf is open");
    if series() == Series::Linux6_1 {
        let refusal = refused(plain, Errno::EOPNOTSUPP, Cause::ImporterNotRevocable);
        cli::assert_says(refusal, &["as pinned"]);
        assert_eq!((left.asked, left.limit), (1, 1));
        nic.write(remote(&pinned), b"it was never told")?;
    } else {
        assert_eq!((left.asked, left.limit), (1, 0));
        nic.assert_dead(remote(&plain?));
        nic.assert_dead(remote(&pinned));
    }
    assert_eq!(ram_bytes()?, LENGTH);
    pinned.deregister()?;
    assert_revoked_soon(region, Reason::Requested)
}
