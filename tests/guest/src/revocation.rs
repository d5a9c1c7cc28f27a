// SPDX-License-Identifier: MIT OR Apache-2.0

//! The promise that a revoke keeps when it returns.

mod force;
mod mlx5;
mod nic_failures;

use crate::stress::setting;
use crate::support::*;
use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use peermem::{Cause, Control, Log, Options, Reason, Region, Rights, What, sys};
use peermem_harness::guest_test;
use peermem_verbs::{Access, Status};
use std::sync::Barrier;
use std::thread;

const LENGTH: usize = 64 * KIB;

fn under_traffic(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let region = memory.region();
    let mr = nic.register(&memory.map, Access::ALL)?;
    let idle = nic.register_range(&memory.map, PAGE, PAGE, Access::REMOTE_READ)?;
    memory.map.write(0, &pattern(0, LENGTH));
    let untouched = Mmap::shared(region, 0, LENGTH)?;
    let traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;
    assert_live(region)?;

    region.revoke()?;
    assert_revoked(region, Reason::Requested)?;
    memory.map.assert_raises_sigbus();
    untouched.assert_raises_sigbus();
    traffic.assert_cut_off()?;

    nic.assert_dead(mr.remote(0));
    nic.assert_dead(idle.remote(0));
    assert_status(nic.fetch_add(mr.remote(0), 1), Status::REMOTE_ACCESS);
    nic.assert_cannot_send(mr.local(0, PAGE));
    assert!(nic.receive(mr.local(0, PAGE), b"late").is_err());
    assert_eq!(
        nic.refusal(&memory.map, Access::NONE)?.cause,
        Cause::Revoked
    );
    refused(region.export(), Errno::EKEYREVOKED, Cause::Revoked);
    region.revoke()?;
    Ok(mr.deregister()?)
}
for_kinds!(under_traffic: Bar, Cma, Host; nics = [Rxe, ConnectX], both_routes);

/// Several threads revoke at once. The moment that any of them returns it wipes its own part of
/// the BAR, through another mapping, so that one late packet shows.
#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn no_byte_lands_after_any_caller_returns() -> Result<()> {
    const CALLERS: usize = 2;
    const PART: usize = PAGE / CALLERS;
    let (nic, witness) = (Nic::open()?, Memory::new(Kind::Sysfs, PAGE)?);
    for _ in 0..20 {
        let memory = Memory::new(Kind::Bar, PAGE)?;
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        let traffic = Traffic::start(&nic, mr.remote(0), PAGE)?;
        let start = Barrier::new(CALLERS);
        thread::scope(|scope| {
            for caller in 0..CALLERS {
                let (start, region, witness) = (&start, memory.region(), &witness.map);
                scope.spawn(move || {
                    start.wait();
                    region.revoke().unwrap();
                    witness.write(caller * PART, &[0; PART]);
                    assert_revoked(region, Reason::Requested).unwrap();
                });
            }
        });
        traffic.assert_cut_off()?;
        assert_bytes(&memory.contents()?, &[0; PAGE]);
    }
    Ok(())
}

/// Revokes `$REVOKES` regions under traffic, some of them in the middle of a message. The check
/// after each test finds any DMA that only the IOMMU stopped.
#[guest_test(nics = [ConnectX], both_routes, machines = [Standard, IommuOff], seconds = 300)]
fn no_byte_lands_late_in_many_revokes() -> Result<()> {
    const MESSAGE: usize = MIB;
    let (nic, witness) = (Nic::open()?, Memory::new(Kind::Sysfs, MESSAGE)?);
    let (wanted, mut interrupted) = (setting("REVOKES", 40)?, 0);
    // A first touch would delay the glimpse.
    Traffic::glimpse(&witness.map);
    for round in 1..=wanted + 200 {
        let memory = Memory::new(Kind::Bar, MESSAGE)?;
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        let traffic = Traffic::start(&nic, mr.remote(0), MESSAGE)?;
        memory.region().revoke()?;
        let at_revoke = Traffic::glimpse(&witness.map);
        interrupted += u64::from(traffic.is_in_mid_message(&at_revoke));
        traffic.assert_cut_off()?;
        assert!(
            Traffic::glimpse(&witness.map) == at_revoke,
            "bytes landed after revoke {round}"
        );
        if round >= wanted && interrupted > 0 {
            println!("{round} revokes, {interrupted} of them in the middle of a message");
            return Ok(());
        }
    }
    bail!("no revoke fell in the middle of a message")
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, needs = [Cma])]
fn next_owner_of_the_cma_is_never_touched() -> Result<()> {
    let (nic, before) = (Nic::open()?, free_cma()?);
    let old = Memory::new(Kind::Cma, LENGTH)?;
    let physical = old.region().info()?.physical;
    let mr = nic.register(&old.map, Access::READ_WRITE)?;
    let traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;
    old.region().revoke()?;
    wait_until("the CMA is free", || Ok(free_cma()? == before))?;

    // The allocator skips pages that are busy for a moment, so take more than the first fit.
    let heirs = [(); 8].map(|()| Memory::new(Kind::Cma, LENGTH).unwrap());
    let heir = heirs
        .iter()
        .find(|it| it.region().info().unwrap().physical == physical);
    let heir = heir.context("the pages were not handed out again")?;
    traffic.assert_cut_off()?;
    nic.assert_dead(mr.remote(0));
    old.map.assert_raises_sigbus();
    assert_bytes(&heir.contents()?, &vec![0; LENGTH]);
    Ok(())
}

/// One fault maps many pages.
fn untouched_neighbours_are_taken_away_too(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, 4 * MIB)?;
    for offset in [0, 3 * MIB] {
        assert_eq!(memory.map.store_signal(offset), None);
    }
    memory.region().revoke()?;
    for offset in (0..4 * MIB).step_by(PAGE) {
        assert_eq!(memory.map.load_signal(offset), Some(Signal::SIGBUS));
    }
    Ok(())
}
for_kinds!(untouched_neighbours_are_taken_away_too: Bar, Cma, Host; without_peer_rxe);

#[guest_test(without_peer_rxe)]
fn status_page_comes_back_after_madv_dontneed() -> Result<()> {
    let region = Memory::create(Kind::Host, PAGE, Options::default())?;
    let (protection, flags) = (ProtFlags::PROT_READ, MapFlags::MAP_SHARED);
    let page = Mmap::new(&region, sys::PEERMEM_STATUS_OFFSET, PAGE, protection, flags)?;
    let assert_shows = |state: u32| {
        for _ in 0..2 {
            assert_eq!(page.load_signal(0), None);
            assert_eq!(page.read(0, 4), state.to_ne_bytes());
            page.advise(0, PAGE, libc::MADV_DONTNEED)?;
        }
        assert_eq!(page.store_signal(0), Some(Signal::SIGSEGV));
        anyhow::Ok(())
    };
    assert_shows(sys::PEERMEM_STATE_LIVE)?;
    region.revoke()?;
    in_child(|| assert_shows(sys::PEERMEM_STATE_REVOKED))?;
    drop(region);
    assert_shows(sys::PEERMEM_STATE_REVOKED)
}

#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn only_the_revoked_region_dies() -> Result<()> {
    let nic = Nic::open()?;
    // Two regions on the very same bytes.
    let (victim, other) = (
        Memory::new(Kind::Bar, LENGTH)?,
        Memory::new(Kind::Bar, LENGTH)?,
    );
    let dead = nic.register(&victim.map, Access::READ_WRITE)?;
    let live = nic.register(&other.map, Access::READ_WRITE)?;
    let traffic = Traffic::start(&nic, live.remote(0), LENGTH)?;
    victim.region().revoke()?;
    nic.assert_dead(dead.remote(0));
    traffic.stop()?;
    assert_eq!(other.map.store_signal(0), None);
    assert_live(other.region())
}

#[guest_test(without_peer_rxe)]
fn wakes_a_holder_in_another_process() -> Result<()> {
    let child = Child::spawn(|parent| {
        let region = Region::from_fd(parent.receive_fd()?)?;
        let map = Mmap::shared(&region, 0, PAGE)?;
        map.write(0, b"mine");
        parent.notify()?;
        assert_eq!(region.wait(Some(PATIENCE))?, Some(Reason::Requested));
        map.assert_raises_sigbus();
        Ok(())
    })?;
    let memory = Memory::new(Kind::Host, PAGE)?;
    child
        .channel
        .send_fd(memory.region().lend(Rights::READ | Rights::WRITE)?)?;
    child.channel.wait()?;
    assert_eq!(memory.read(0, 4)?, b"mine");
    memory.region().revoke()?;
    child.join()
}

#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn stopped_holder_cannot_delay_it() -> Result<()> {
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let child = Child::spawn(|parent| {
        let nic = Nic::open()?;
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        let traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;
        parent.notify()?;
        traffic.assert_cut_off()?;
        memory.map.assert_raises_sigbus();
        Ok(())
    })?;
    child.channel.wait()?;
    kill(child.pid, Signal::SIGSTOP)?;
    waitpid(child.pid, Some(WaitPidFlag::WUNTRACED))?;

    memory.region().revoke()?;
    assert_revoked(memory.region(), Reason::Requested)?;
    assert_eq!(ram_bytes()?, 0);
    kill(child.pid, Signal::SIGCONT)?;
    child.join()
}

#[guest_test(without_peer_rxe)]
fn administrator_revokes_by_id_and_it_is_logged_once() -> Result<()> {
    let control = Control::open()?;
    let before = control.module()?.total_revocations;
    let region = Memory::create(Kind::Host, PAGE, Options::default())?;
    without_capability(CAP_SYS_ADMIN, || {
        let refusal = refused(
            control.revoke_id(region.id()),
            Errno::EPERM,
            Cause::NoCapability,
        );
        assert_eq!(refusal.asked, u64::from(CAP_SYS_ADMIN));
        Ok(())
    })?;
    assert_live(&region)?;
    refused(
        control.revoke_id(region.id() + 1),
        Errno::ENOENT,
        Cause::NotFound,
    );

    control.revoke_id(region.id())?;
    assert_revoked(&region, Reason::Requested)?;
    region.revoke()?;
    let event = control
        .next_event(Log::Revocations, before)?
        .context("no event")?;
    assert_eq!(
        (event.id, event.what),
        (Some(region.id()), What::Revoked(Reason::Requested))
    );
    assert!(
        control
            .next_event(Log::Revocations, event.sequence)?
            .is_none()
    );
    Ok(())
}
