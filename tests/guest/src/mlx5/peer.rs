// SPDX-License-Identifier: MIT OR Apache-2.0

//! The patched mlx5_ib, where an MR's key changes hands while its memory can go.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Route, WindowPool};
use peermem_harness::guest_test;
use peermem_verbs::{Access, Buffer, Loopback, MemoryRegion, Remote, Request, Status};
use rdma_sys::{ibv_mr, ibv_pd, ibv_rereg_mr_flags as Change};
use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;

type Rereg = unsafe extern "C" fn(*mut ibv_mr, c_int, *mut ibv_pd, *mut u8, usize, c_int) -> c_int;

/// The bindings declare this function, but do not load it.
fn ibv_rereg_mr() -> Rereg {
    // SAFETY: the library is never closed, and the function has this type in `verbs.h`.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW);
        let function = libc::dlsym(library, c"ibv_rereg_mr".as_ptr());
        std::mem::transmute::<*mut c_void, Option<Rereg>>(function).expect("libibverbs has it")
    }
}

/// `ibv_rereg_mr`. It moves the MR if there is a place `to`, and otherwise changes its access.
fn reregister(mr: &MemoryRegion, to: Option<&Mmap>, access: Access) -> nix::Result<()> {
    let mut flags = Change::IBV_REREG_MR_CHANGE_ACCESS;
    if to.is_some() {
        flags |= Change::IBV_REREG_MR_CHANGE_TRANSLATION;
    }
    let (start, length) = to.map_or((ptr::null_mut(), 0), |map| (map.as_ptr(), map.length()));
    let (flags, pd, access) = (flags.0 as _, ptr::null_mut(), access.bits() as _);
    // SAFETY: the MR is live and no other thread uses it, and no reference points into an `Mmap`.
    match unsafe { ibv_rereg_mr()(mr.as_raw(), flags, pd, start, length, access) } {
        0 => Ok(()),
        _ => Err(Errno::last()),
    }
}

#[guest_test(nics = [ConnectX])]
fn each_mr_gets_a_fresh_key() -> Result<()> {
    let (nic, memory) = (Nic::open_named("mlx5_0")?, Memory::new(Kind::Host, PAGE)?);
    let mapping = memory.region().map()?;
    for route in [Route::Peer, Route::DmaBuf] {
        let request = peermem::Request::new(peermem::Access::READ_WRITE).route(route);
        let first = remote(&mapping.register(&nic.domain, request)?);
        let mut keys = HashSet::from([first.key]);
        for _ in 2..256 {
            assert!(keys.insert(mapping.register(&nic.domain, request)?.rkey()));
        }
        let last = mapping.register(&nic.domain, request)?;
        nic.assert_dead(first);
        nic.assert_reaches(remote(&last), &memory)?;
    }
    Ok(())
}

#[guest_test(nics = [ConnectX])]
fn parameter_leaves_only_the_dmabuf_route() -> Result<()> {
    let (nic, memory) = (Nic::open_named("mlx5_0")?, Memory::new(Kind::Bar, PAGE)?);
    let mapping = memory.region().map()?;
    let route = || {
        anyhow::Ok(
            mapping
                .register(&nic.domain, peermem::Access::READ_WRITE)?
                .route(),
        )
    };
    assert_eq!(route()?, Route::Peer);
    let _off = Parameter::of_module("mlx5_ib", "peer_memory", "0")?;
    assert_eq!(route()?, Route::DmaBuf);
    Ok(())
}

#[guest_test(nics = [ConnectX])]
fn rereg_changes_access_but_neither_adds_writes_nor_revives() -> Result<()> {
    let (nic, memory) = (Nic::open_named("mlx5_0")?, Memory::new(Kind::Bar, PAGE)?);
    let reader = nic.register(&memory.map, Access::REMOTE_READ)?;
    assert_eq!(
        reregister(&reader, None, Access::READ_WRITE),
        Err(Errno::EACCES)
    );
    assert_status(nic.write(reader.remote(0), b"no"), Status::REMOTE_ACCESS);

    let mr = nic.register(&memory.map, Access::LOCAL_WRITE)?;
    nic.assert_dead(mr.remote(0));
    reregister(&mr, None, Access::READ_WRITE)?;
    let windows = Access::READ_WRITE | Access::WINDOW_BIND;
    assert_eq!(reregister(&mr, None, windows), Err(Errno::EOPNOTSUPP));
    nic.assert_reaches(mr.remote(0), &memory)?;

    memory.region().revoke()?;
    assert_eq!(reregister(&mr, None, Access::ALL), Err(Errno::EFAULT));
    nic.assert_dead(mr.remote(0));
    Ok(mr.deregister()?)
}

#[guest_test(nics = [ConnectX])]
fn moved_mr_ends_with_its_new_memory_and_not_with_its_old() -> Result<()> {
    let (nic, ordinary) = (Nic::open_named("mlx5_0")?, Mmap::anonymous(PAGE)?);
    let (first, second) = (
        Memory::new(Kind::Bar, PAGE)?,
        Memory::new(Kind::Host, PAGE)?,
    );
    let mr = nic.register(&ordinary, Access::READ_WRITE)?;
    for memory in [&first, &second] {
        let old = mr.remote(0);
        reregister(&mr, Some(&memory.map), Access::READ_WRITE)?;
        nic.assert_dead(old);
        nic.assert_reaches(mr.remote(0), memory)?;
    }
    first.region().revoke()?;
    nic.assert_reaches(mr.remote(0), &second)?;
    second.region().revoke()?;
    nic.assert_dead(mr.remote(0));

    reregister(&mr, Some(&ordinary), Access::READ_WRITE)?;
    nic.write(mr.remote(0), b"back")?;
    assert_eq!(ordinary.read(0, 4), b"back");
    Ok(())
}

#[guest_test(nics = [ConnectX])]
fn window_ends_with_its_mr() -> Result<()> {
    use peermem::Access;
    let (nic, memory) = (Nic::open_named("mlx5_0")?, Memory::new(Kind::Bar, PAGE)?);
    let pair = Loopback::new(&nic.domain, &nic.port, 4)?;
    let mapping = memory.region().map()?;
    let mr = mapping.register(&nic.domain, Access::LOCAL_WRITE | Access::MW_BIND)?;
    let mut pool = WindowPool::new(&pair.target, Arc::new(mr), 1)?;
    let window = pool.bind(0, 4, Access::REMOTE_WRITE)?;
    pool.post(Some(0))?;
    pair.target.sends().wait(PATIENCE)?.ok()?;

    let (scratch, address, key) = (Buffer::new(&nic.domain, 4)?, window.address, window.rkey);
    let write = |bytes| {
        scratch.write(0, bytes);
        let (from, to) = (scratch.local(0, 4), Remote { address, key });
        pair.initiator.run(Request::Write { from, to }, PATIENCE)
    };
    write(b"live")?;
    memory.region().revoke()?;
    assert_status(write(b"late"), Status::REMOTE_ACCESS);
    assert_eq!(memory.read(0, 4)?, b"live");
    Ok(())
}

#[guest_test(nics = [ConnectX], seconds = 300)]
fn rereg_that_races_with_a_revoke_leaves_the_key_dead() -> Result<()> {
    let nic = Nic::open_named("mlx5_0")?;
    Duel::repeat(60, |duel| {
        let memory = Memory::new(Kind::Host, PAGE)?;
        let (region, mr) = (
            memory.region(),
            nic.register(&memory.map, Access::LOCAL_WRITE)?,
        );
        let (revoked, changed) = duel.run(
            || region.revoke(),
            || reregister(&mr, None, Access::READ_WRITE),
        );
        revoked?;
        assert!(
            matches!(changed, Ok(()) | Err(Errno::EFAULT)),
            "{changed:?}"
        );
        nic.assert_dead(mr.remote(0));
        Ok(changed.is_err())
    })
}

#[guest_test(nics = [ConnectX], seconds = 300)]
fn revoke_that_races_with_a_dereg_spares_the_keys_next_mr() -> Result<()> {
    let (nic, ordinary) = (Nic::open_named("mlx5_0")?, Mmap::anonymous(PAGE)?);
    let mut reused = 0;
    Duel::repeat(100, |duel| {
        let memory = Memory::new(Kind::Host, PAGE)?;
        let (region, mr) = (
            memory.region(),
            nic.register(&memory.map, Access::READ_WRITE)?,
        );
        let old = mr.remote(0);
        let (revoked, outcome) = duel.run(
            || region.revoke(),
            || {
                mr.deregister()?;
                let revoke_came_first = !region.is_live();
                anyhow::Ok((
                    revoke_came_first,
                    nic.register(&ordinary, Access::READ_WRITE)?,
                ))
            },
        );
        revoked?;
        let (revoke_came_first, next) = outcome?;
        nic.write(next.remote(0), b"mine")?;
        reused += u32::from(next.remote(0).key >> 8 == old.key >> 8);
        Ok(revoke_came_first)
    })?;
    assert!(reused > 0, "no MR took the key over");
    Ok(())
}
