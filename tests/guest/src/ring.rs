// SPDX-License-Identifier: MIT OR Apache-2.0

//! A region that is mapped twice, back to back.

use crate::support::*;
use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use peermem::{Access, Cause, MrCache, Options, Request, Rights, sys};
use peermem_harness::guest_test;
use peermem_verbs::Remote;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{collections::HashSet, num::NonZeroUsize, thread};

const LENGTH: usize = 5 * PAGE;
/// Where a range starts that wraps around.
const HEAD: usize = LENGTH - PAGE - 7;
const RECORD: usize = 2 * PAGE + 100;

/// Has the peer write a record to `to`, and looks for its two parts in the memory itself.
fn assert_wraps(nic: &Nic, to: Remote, memory: &Memory) -> Result<()> {
    let (mut expected, record) = (
        memory.fill(fastrand::u64(..))?,
        pattern(fastrand::u64(..), RECORD),
    );
    nic.write(to, &record)?;
    expected.rotate_left(HEAD);
    expected[..RECORD].copy_from_slice(&record);
    expected.rotate_right(HEAD);
    assert_bytes(&memory.contents()?, &expected);
    assert_bytes(&nic.read(to, RECORD)?, &record);
    Ok(())
}

fn registers_across_the_end(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let ring = memory.region().map_ring()?;
    assert_eq!(ring.length(), 2 * LENGTH);
    let bytes = memory.fill(1)?;
    assert_bytes(&ring.to_vec(0, 2 * LENGTH)?, &bytes.repeat(2));

    let request = Request::new(Access::READ_WRITE).route(best_route());
    let (whole, part) = (
        ring.register(&nic.domain, request)?,
        ring.register(&nic.domain, request.range(HEAD, RECORD))?,
    );
    let second_half = ring.register(&nic.domain, request.range(LENGTH + PAGE, 9))?;
    assert_bytes(&nic.read(remote(&second_half), 9)?, &bytes[PAGE..][..9]);
    let at_head = |key| Remote {
        address: ring.address() + HEAD as u64,
        key,
    };
    let (cache, head) = (
        MrCache::new(&nic.domain, 4),
        ring.as_ptr().wrapping_add(HEAD),
    );
    cache.add(&ring)?;
    let cached = cache.get(head, RECORD, Access::READ_WRITE)?;
    assert_eq!(
        cache.get(head, RECORD, Access::READ_WRITE)?.rkey(),
        cached.rkey()
    );
    // SAFETY: no reference points into a region.
    let plain = unsafe {
        peermem_verbs::MemoryRegion::register(
            &nic.domain,
            head,
            RECORD,
            peermem_verbs::Access::READ_WRITE,
        )
    }?;
    let keys = [
        whole.rkey(),
        part.rkey(),
        cached.rkey(),
        plain.remote(0).key,
    ];
    for key in keys {
        assert_wraps(&nic, at_head(key), &memory)?;
    }

    memory.region().revoke()?;
    keys.into_iter()
        .for_each(|key| nic.assert_dead(at_head(key)));
    for half in [0, LENGTH] {
        assert!(load_signal(ring.as_ptr().wrapping_add(half)).is_some());
    }
    refused(
        cache.get(head, RECORD, Access::READ_WRITE),
        Errno::EKEYREVOKED,
        Cause::Revoked,
    );
    refused(
        memory.region().map_ring(),
        Errno::EKEYREVOKED,
        Cause::Revoked,
    );
    Ok(())
}
for_kinds!(registers_across_the_end: Cma, Host, Bar; nics = [Rxe, ConnectX], both_routes);

#[guest_test(without_peer_rxe)]
fn it_has_two_laps_and_the_handles_rights() -> Result<()> {
    let region = Memory::create(Kind::Host, LENGTH, Options::default())?;
    let export = |flags, offset: usize, length: usize| {
        let mut call = sys::peermem_export {
            offset: offset as u64,
            length: length as u64,
            ..Default::default()
        };
        call.header.flags = flags;
        sys::call(&region, sys::PEERMEM_EXPORT, call, "export")
            .map(|it| nix::unistd::close(it.out_fd))
    };
    refused(export(0, PAGE, LENGTH), Errno::ERANGE, Cause::PastRegion);
    export(sys::PEERMEM_EXPORT_RING, LENGTH, LENGTH)??;
    let refusal = refused(
        export(sys::PEERMEM_EXPORT_RING, PAGE, 2 * LENGTH),
        Errno::ERANGE,
        Cause::PastRegion,
    );
    assert_eq!(refusal.limit, 2 * LENGTH as u64);

    let ring = region.lend(Rights::READ)?.map_ring()?;
    refused(ring.write(LENGTH, &[1]), Errno::EACCES, Cause::ReadOnly);
    assert!(store_signal(ring.as_ptr().wrapping_add(LENGTH)).is_some());
    region.write_at(0, b"kept")?;
    drop(region);
    assert_bytes(&ring.to_vec(LENGTH, 4)?, b"kept");
    assert!(ring.to_vec(2 * LENGTH - 1, 2).is_err());
    Ok(())
}

/// Maps memory where the kernel likes, until it is told to stop. Returns the addresses that it got.
fn map_as_a_neighbour(stop: &AtomicBool) -> Result<HashSet<usize>> {
    let mut addresses = HashSet::new();
    let length = NonZeroUsize::new(LENGTH).expect("it has pages");
    let (protection, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE);
    while !stop.load(SeqCst) {
        // SAFETY: the kernel picks the address.
        let start = unsafe { mmap_anonymous(None, length, protection, flags) }?;
        addresses.insert(start.addr().get());
        let signal = load_signal(start.as_ptr().cast());
        ensure!(signal.is_none(), "a neighbour's mapping was taken away");
        // SAFETY: the mapping is ours.
        unsafe { munmap(start, LENGTH) }?;
    }
    Ok(addresses)
}

#[guest_test(without_peer_rxe)]
fn other_threads_keep_their_mappings() -> Result<()> {
    const RINGS: usize = 1000;
    let create = || Memory::create(Kind::Host, LENGTH, Options::default());
    let (live, revoked, stop) = (create()?, create()?, AtomicBool::new(false));
    live.write_at(0, b"ring")?;
    revoked.revoke()?;
    let map_both = || {
        let error = revoked.map_ring().err().and_then(|error| error.cause());
        ensure!(error == Some(Cause::Revoked), "it gave {error:?}");
        let ring = live.map_ring()?;
        ensure!(ring.to_vec(0, 4)? == b"ring" && ring.to_vec(LENGTH, 4)? == b"ring");
        Ok(ring.as_ptr().addr() + LENGTH)
    };
    thread::scope(|scope| {
        let neighbour = scope.spawn(|| map_as_a_neighbour(&stop));
        let halves: Result<HashSet<usize>> = (0..RINGS).map(|_| map_both()).collect();
        stop.store(true, SeqCst);
        let neighbours = neighbour.join().expect("the neighbour panicked")?;
        ensure!(
            !neighbours.is_empty() && halves?.is_disjoint(&neighbours),
            "ordinary memory got an address that a ring had"
        );
        Ok(())
    })
}
