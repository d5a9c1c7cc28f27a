// SPDX-License-Identifier: MIT OR Apache-2.0

//! The libraries and `peermem run` where mlx5 differs from soft-RoCE.

mod peer;

use crate::support::*;
use anyhow::Result;
use peermem::{Access, MrCache, WindowPool};
use peermem_harness::guest_test;
use peermem_verbs::{Buffer, Local, Loopback, Remote, Request, Status};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[guest_test(nics = [ConnectX], kernels = [Stock], needs = [RevocableMlx5])]
fn evicted_read_only_key_does_not_become_writable() -> Result<()> {
    let (nic, memory) = (
        Nic::open_named("mlx5_0")?,
        Memory::new(Kind::Host, 2 * PAGE)?,
    );
    let (mapping, before) = (memory.region().map()?, memory.fill(1)?);
    let cache = MrCache::new(&nic.domain, 1);
    cache.add(&mapping)?;
    let get = |page, access| cache.get(mapping.as_ptr().wrapping_add(page * PAGE), PAGE, access);

    let reader = remote(&*get(0, Access::REMOTE_READ)?);
    get(1, Access::READ_WRITE)?;
    let writer = get(0, Access::READ_WRITE)?;
    nic.assert_dead(reader);
    assert_bytes(&memory.contents()?, &before);
    nic.write(remote(&writer), b"mine")?;
    assert_eq!(memory.read(0, 4)?, b"mine");
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock], needs = [RevocableMlx5])]
fn cache_gets_by_on_few_keys_and_each_keeps_its_rights() -> Result<()> {
    const PAGES: usize = 6;
    const CAPACITY: usize = 3;
    const RIGHTS: [Access; 2] = [Access::REMOTE_READ, Access::READ_WRITE];
    let (nic, memory) = (
        Nic::open_named("mlx5_0")?,
        Memory::new(Kind::Host, PAGES * PAGE)?,
    );
    let mapping = memory.region().map()?;
    let cache = MrCache::new(&nic.domain, CAPACITY);
    cache.add(&mapping)?;

    let (mut random, mut granted) = (fastrand::Rng::with_seed(1), HashMap::new());
    for _ in 0..300 {
        let (page, access) = (random.usize(..PAGES), RIGHTS[random.usize(..RIGHTS.len())]);
        let mr = cache.get(mapping.as_ptr().wrapping_add(page * PAGE), PAGE, access)?;
        assert_eq!(*granted.entry((mr.rkey(), page)).or_insert(access), access);
    }
    // This also shows that the driver does reuse them.
    let keys: HashSet<_> = granted.keys().map(|&(key, _)| key).collect();
    assert!(keys.len() <= 8 * CAPACITY, "{} keys", keys.len());
    assert!(cache.stats().evictions > 100);
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn batch_of_windows_longer_than_the_send_queue_drains() -> Result<()> {
    const WINDOWS: usize = 200;
    const DONE: u64 = 1;
    let nic = Nic::open_named("mlx5_0")?;
    let pair = Loopback::new(&nic.domain, &nic.port, 8)?;
    let (memory, scratch) = (Mmap::anonymous(PAGE)?, Buffer::new(&nic.domain, PAGE)?);
    let access = Access::LOCAL_WRITE | Access::MW_BIND;
    // SAFETY: no reference points into an `Mmap`.
    let mr = unsafe { peermem::register_pointer(&nic.domain, memory.as_ptr(), PAGE, access) }?;
    let mut pool = WindowPool::new(&pair.target, Arc::new(mr), WINDOWS)?;
    let next_id = || anyhow::Ok(pair.target.sends().wait(PATIENCE)?.ok()?.id);

    // Unsignalled work ahead of the batch takes a slot too.
    let mut windows = vec![pool.bind(0, 1, Access::REMOTE_WRITE)?];
    pool.post(None)?;
    for offset in 1..WINDOWS {
        windows.push(pool.bind(offset, 1, Access::REMOTE_WRITE)?);
    }
    let mut refusals = 0;
    while let Err(error) = pool.post(Some(DONE)) {
        assert_eq!(error.errno(), libc::ENOMEM, "{error}");
        assert_eq!(next_id()?, WindowPool::DRAIN_ID);
        refusals += 1;
    }
    assert!(refusals > 0, "the batch fitted");
    while next_id()? != DONE {}

    let bytes = pattern(1, WINDOWS);
    scratch.write(0, &bytes);
    for (offset, window) in windows.iter().enumerate() {
        let (address, key) = (window.address, window.rkey);
        let (from, to) = (scratch.local(offset, 1), Remote { address, key });
        pair.initiator.run(Request::Write { from, to }, PATIENCE)?;
    }
    assert_bytes(&memory.read(0, WINDOWS), &bytes);

    // A batch that fits completes only as it was asked to.
    for window in &windows[..8] {
        pool.invalidate(window.rkey)?;
    }
    pool.post(Some(DONE))?;
    assert_eq!(next_id()?, DONE);
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock], needs = [RevocableMlx5])]
fn small_messages_into_revoked_memory_fail_without_a_signal() -> Result<()> {
    assert_eq!(std::env::var_os("MLX5_SCATTER_TO_CQE"), None);
    let (nic, memory) = (Nic::open_named("mlx5_0")?, Memory::new(Kind::Bar, PAGE)?);
    let mr = (memory.region().map()?).register(&nic.domain, Access::LOCAL_WRITE)?;
    let (address, key) = (mr.address(), mr.lkey());
    let to = Local {
        address,
        length: 4,
        key,
    };
    let source = Buffer::new(&nic.domain, 4)?;
    let from = source.remote(0);
    nic.receive(to, b"live")?;

    memory.region().revoke()?;
    assert_status(nic.receive(to, b"late"), Status::REMOTE_OPERATION);
    assert_status(
        nic.run(Request::Read { from, to }),
        Status::LOCAL_PROTECTION,
    );
    assert_eq!(memory.read(0, 4)?, b"live");
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn run_turns_the_providers_copy_off_unless_the_user_has_chosen() -> Result<()> {
    let seen = |setting| {
        let show = ["peermem", "run", "--", "printenv", "MLX5_SCATTER_TO_CQE"];
        run(&[&["env", setting], &show[..]].concat())
    };
    assert_eq!(seen("--unset=MLX5_SCATTER_TO_CQE")?.trim(), "0");
    assert_eq!(seen("MLX5_SCATTER_TO_CQE=1")?.trim(), "1");
    Ok(())
}
