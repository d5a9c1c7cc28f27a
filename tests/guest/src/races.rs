// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registration and teardown against each other. Normal races log nothing.

pub mod holders;
mod page_tables;
pub mod sweep;

use crate::support::*;
use anyhow::Result;
use peermem::{Control, DeviceMode};
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::guest_test;
use peermem_verbs::{Access, Status};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use sweep::Sweep;

const LENGTH: usize = 16 * PAGE;

/// What became of an MR, a region or a page table entry that was made during a race.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Refused,
    Revoked,
    Live,
}

#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn revoke_while_registering() -> Result<()> {
    let (nic, log) = (Nic::open()?, KernelLog::follow()?);
    let sweep = Sweep::across_a_registration(&nic, Kind::Host, LENGTH)?;
    sweep.expect([Outcome::Refused, Outcome::Revoked], |delays| {
        let memory = Memory::new(Kind::Host, LENGTH)?;
        let register = || nic.register(&memory.map, Access::READ_WRITE);
        let (mr, revoked) = delays.race(register, || memory.region().revoke());
        revoked?;
        let Ok(mr) = mr else {
            return Ok(Outcome::Refused);
        };
        assert_status(nic.write(mr.remote(0), b"late"), Status::REMOTE_ACCESS);
        Ok(Outcome::Revoked)
    })?;
    log.assert_silent()
}

/// The result is an error, a dead MR, or a live one on the new memory: never on the old.
#[guest_test(nics = [Rxe, ConnectX])]
fn map_fixed_while_registering() -> Result<()> {
    let (nic, log) = (Nic::open()?, KernelLog::follow()?);
    let (old, new) = (
        Memory::new(Kind::Sysfs, LENGTH)?,
        Memory::on(Kind::Sysfs, BAR, 0, LENGTH)?,
    );
    let canary = old.fill(0)?;
    let sweep = Sweep::across_a_registration(&nic, Kind::Sysfs, LENGTH)?;
    sweep.expect([Outcome::Revoked, Outcome::Live], |delays| {
        let map = Mmap::shared(&old.file, old.file_offset, LENGTH)?;
        let register = || nic.register(&map, Access::READ_WRITE);
        let (mr, replaced) = delays.race(register, || map.overlay(0, &new.file, 0, LENGTH));
        replaced?;
        let bytes = pattern(fastrand::u64(1..), PAGE);
        Ok(match mr.map(|mr| nic.write(mr.remote(0), &bytes)) {
            Ok(Ok(())) => {
                assert_bytes(&new.map.read(0, PAGE), &bytes);
                Outcome::Live
            }
            Ok(dead) => {
                assert_status(dead, Status::REMOTE_ACCESS);
                Outcome::Revoked
            }
            Err(_) => Outcome::Refused,
        })
    })?;
    assert_bytes(&old.contents()?, &canary);
    log.assert_silent()
}

/// An MR that is made before the unbind is dead, and one that is made after it works.
#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn unbind_while_registering_a_mapped_bar() -> Result<()> {
    let nic = Nic::open()?;
    let sweep = Sweep::across_a_registration(&nic, Kind::Sysfs, LENGTH)?;
    let memory = Memory::on(Kind::Sysfs, SPARE, 0, LENGTH)?;
    sweep.expect([Outcome::Revoked, Outcome::Live], |delays| {
        let _binding = pci::Binding::new(SPARE, "pci-stub")?;
        let register = || nic.register(&memory.map, Access::READ_WRITE);
        let (mr, unbound) = delays.race(register, || pci::unbind(SPARE));
        unbound?;
        let bytes = pattern(fastrand::u64(..), PAGE);
        Ok(match mr.map(|mr| nic.write(mr.remote(0), &bytes)) {
            Ok(Ok(())) => {
                assert_bytes(&memory.map.read(0, PAGE), &bytes);
                Outcome::Live
            }
            Ok(dead) => {
                assert_status(dead, Status::REMOTE_ACCESS);
                Outcome::Revoked
            }
            Err(_) => Outcome::Refused,
        })
    })
}

/// Both calls must succeed in either order, and between them release the MR exactly once.
fn invalidation_while_deregistering(kind: Kind) -> Result<()> {
    let (nic, log) = (Nic::open()?, KernelLog::follow()?);
    for delays in Sweep::across_a_registration(&nic, kind, LENGTH)?.steps() {
        let memory = Memory::new(kind, LENGTH)?;
        // An export of a BAR outlives its mapping, unless that has been adopted.
        let _adopted = (kind == Kind::Sysfs && on_dmabuf_route())
            .then(|| memory.adopt())
            .transpose()?;
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        let deregister = || mr.deregister().unwrap();
        let invalidate = || match kind {
            Kind::Sysfs => memory.map.unmap(0, LENGTH).unwrap(),
            _ => memory.region().revoke().unwrap(),
        };
        delays.race(deregister, invalidate);
        let module = Control::open()?.module()?;
        assert_eq!((module.mrs, module.mappings), (0, 0));
    }
    log.assert_silent()
}
for_kinds!(invalidation_while_deregistering: Cma, Host, Sysfs; nics = [Rxe, ConnectX], both_routes);

#[guest_test]
fn revoke_while_faulting() -> Result<()> {
    let sweep = Sweep::across_a_registration(&Nic::open()?, Kind::Host, LENGTH)?;
    sweep.expect([Outcome::Refused, Outcome::Revoked], |delays| {
        let memory = Memory::new(Kind::Host, LENGTH)?;
        let reachable_pages = || {
            let pages = (0..LENGTH).step_by(PAGE);
            pages
                .filter(|&at| memory.map.store_signal(at).is_none())
                .count()
        };
        let (reached, revoked) = delays.race(reachable_pages, || memory.region().revoke());
        revoked?;
        assert_eq!(reachable_pages(), 0, "a page outlived the revoke");
        Ok(match reached {
            0 => Outcome::Refused,
            _ => Outcome::Revoked,
        })
    })
}

/// A region that is made before the unbind is dead. One that is made after it is borrowed.
#[guest_test]
fn unbind_while_creating() -> Result<()> {
    let sweep = Sweep::across_a_registration(&Nic::open()?, Kind::Bar, LENGTH)?;
    sweep.expect([Outcome::Revoked, Outcome::Live], |delays| {
        let _binding = pci::Binding::new(SPARE, "peermem")?;
        let create = || Memory::on(Kind::Bar, SPARE, 0, PAGE);
        let (unbound, memory) = delays.race(|| pci::unbind(SPARE), create);
        unbound?;
        let Ok(memory) = memory else {
            return Ok(Outcome::Refused);
        };
        let owned = memory.region().info()?.device_mode == DeviceMode::Owned;
        assert_eq!(memory.region().is_live(), !owned);
        Ok(if owned {
            Outcome::Revoked
        } else {
            Outcome::Live
        })
    })
}

/// One worker's share of [`all_at_once`]: mixed MRs that die in a random way under traffic.
fn churn(worker: u64) -> Result<()> {
    let (nic, mut random) = (Nic::open()?, fastrand::Rng::with_seed(worker));
    let offset = worker * LENGTH as u64;
    for _ in 0..8 {
        let (bar, ram) = (
            Memory::on(Kind::Sysfs, BAR, offset, PAGE)?,
            Memory::new(Kind::Host, PAGE)?,
        );
        let map = Mmap::anonymous(3 * PAGE)?;
        map.overlay(0, &bar.file, offset, PAGE)?;
        map.overlay(PAGE, &ram.file, 0, PAGE)?;
        let mut mr = Some(nic.register(&map, Access::READ_WRITE)?);
        let traffic = Traffic::start(&nic, mr.as_ref().unwrap().remote(0), 3 * PAGE)?;
        match random.u8(..3) {
            0 => ram.region().revoke()?,
            1 => map.unmap(0, 3 * PAGE)?,
            _ => drop(mr.take()),
        }
        bar.map.write(0, &[0; PAGE]);
        traffic.assert_cut_off()?;
        assert_bytes(&bar.contents()?, &[0; PAGE]);
    }
    Ok(())
}

/// In one address space, whose other pages are being faulted in and reclaimed.
#[guest_test(nics = [Rxe, ConnectX], seconds = 300)]
fn all_at_once() -> Result<()> {
    let (log, done) = (KernelLog::follow()?, AtomicBool::new(false));
    let pressure = || {
        while !done.load(SeqCst) {
            let map = Mmap::anonymous(MIB)?;
            map.advise(0, MIB, libc::MADV_POPULATE_WRITE)?;
            map.advise(0, MIB, libc::MADV_FREE)?;
            map.advise(0, MIB, libc::MADV_PAGEOUT)?;
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let pressure = scope.spawn(pressure);
        let workers = [0, 1, 2].map(|worker| scope.spawn(move || churn(worker)));
        let results = workers.map(|worker| worker.join());
        done.store(true, SeqCst);
        let mut results = results.into_iter().chain([pressure.join()]);
        results.try_for_each(|result| result.expect("a thread panicked"))
    })?;
    log.assert_silent()
}
