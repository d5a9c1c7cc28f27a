// SPDX-License-Identifier: MIT OR Apache-2.0

//! Access flags that would hide an MR from a revoke.

use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use peermem::{Access, Mr, MrCache, Region, Route};
use peermem_harness::guest_test;
use rdma_sys::ibv_access_flags as Flags;

const ON_DEMAND: Access = with(Flags::IBV_ACCESS_ON_DEMAND.0);
/// The kernel ignores unknown flags in this range, so only the library can refuse it.
const UNKNOWN: Access = with(1 << 29);

const fn with(bits: u32) -> Access {
    Access::READ_WRITE.union(Access::from_bits_retain(bits))
}

fn register(nic: &Nic, start: *mut u8, length: usize, access: Access) -> peermem::Result<Mr> {
    // SAFETY: Rust keeps nothing in a test's mapping.
    unsafe { peermem::register_pointer(&nic.domain, start, length, access) }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: peermem::Result<T>, access: Access) {
    let error = result.unwrap_err();
    assert_eq!(error.errno(), libc::EOPNOTSUPP, "{error}");
    let flag = if access == ON_DEMAND {
        "IBV_ACCESS_ON_DEMAND"
    } else {
        "0x20000000"
    };
    assert_says(error, &[flag]);
}

on_stock_mlx5!(every_way_to_register_refuses_them(Host));
for_kinds!(every_way_to_register_refuses_them: Bar, Host, Sysfs; nics = [Rxe, ConnectX]);
fn every_way_to_register_refuses_them(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 2 * PAGE)?);
    memory.map.overlay_anonymous(0, PAGE)?;
    let second = memory.map.as_ptr().wrapping_add(PAGE);
    let ours = if kind == Kind::Sysfs {
        let control = peermem::Control::open()?;
        // SAFETY: Rust keeps nothing in a test's mapping.
        let adopted = unsafe { control.adopt_mapping(second, PAGE, Default::default()) }?;
        adopted.memory().clone()
    } else {
        peermem::Memory::clone(&*memory.region().map()?)
    };
    let cache = MrCache::new(&nic.domain, 1);
    cache.add(&ours)?;
    for access in [ON_DEMAND, UNKNOWN] {
        assert_refused(ours.register(&nic.domain, access), access);
        assert_refused(cache.get(ours.as_ptr(), PAGE, access), access);
        assert_refused(register(&nic, second, PAGE, access), access);
        assert_refused(
            register(&nic, memory.map.as_ptr(), PAGE + 1, access),
            access,
        );
    }
    register(&nic, memory.map.as_ptr(), PAGE, UNKNOWN)?;

    const FLUSH_GLOBAL: u32 = 1 << 8;
    let mut harmless = with(FLUSH_GLOBAL) | Access::RELAXED_ORDERING;
    if on_connectx() {
        // The library passes it on, but mlx5 has no such verb, and the core allows none on a dma-buf.
        let error = ours.register(&nic.domain, harmless).unwrap_err();
        assert_eq!(error.route_errno(Route::DmaBuf), Some(libc::EINVAL));
        if !on_dmabuf_route() {
            assert_eq!(error.route_errno(Route::Peer), Some(libc::EOPNOTSUPP));
        }
        harmless = Access::READ_WRITE | Access::RELAXED_ORDERING;
    }
    let mr = ours.register(&nic.domain, harmless)?;
    nic.write(remote(&mr), b"live")?;
    ours.handle().revoke()?;
    nic.assert_dead(remote(&mr));
    Ok(())
}

/// The outsider cannot ask the module what is mapped.
#[guest_test(nics = [Rxe, ConnectX], needs = [Odp])]
fn ordinary_memory_keeps_on_demand_paging() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 64K --mode 0666")?;
    for user in [MEMBER, OUTSIDER] {
        as_user(user, || {
            let (nic, map) = (Nic::open()?, Mmap::anonymous(3 * PAGE)?);
            map.overlay(PAGE, Region::open("cam")?, 0, PAGE)?;
            for offset in [0, 2 * PAGE] {
                let mr = register(&nic, map.as_ptr().wrapping_add(offset), PAGE, ON_DEMAND)?;
                nic.write(remote(&mr), b"paged")?;
                assert_eq!(map.read(offset, 5), b"paged");
            }
            assert_refused(register(&nic, map.as_ptr(), 3 * PAGE, ON_DEMAND), ON_DEMAND);
            Ok(())
        })?;
    }
    Ok(())
}

/// There a region's mapping lacks `VM_IO` on some kernels.
#[guest_test]
fn outsider_is_refused_on_demand_paging_of_a_region() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 64K --mode 0666")?;
    as_user(OUTSIDER, || {
        let (nic, map) = (Nic::open()?, Mmap::shared(Region::open("cam")?, 0, PAGE)?);
        assert_refused(register(&nic, map.as_ptr(), PAGE, ON_DEMAND), ON_DEMAND);
        Ok(())
    })
}
