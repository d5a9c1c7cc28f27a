// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registration and teardown against each other. Normal races log nothing.

use crate::support::*;
use anyhow::Result;
use peermem::Control;
use peermem_harness::device::BAR;
use peermem_harness::guest_test;
use peermem_verbs::{Access, Status};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{hint, thread};

const LENGTH: usize = 16 * PAGE;
const ROUNDS: u32 = 40;

/// Runs the two at once. `second` starts later by `delay`.
fn race<A, B: Send>(
    first: impl FnOnce() -> A,
    delay: Duration,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    let ready = AtomicUsize::new(0);
    let start_after = |delay| {
        ready.fetch_add(1, SeqCst);
        while ready.load(SeqCst) < 2 {
            thread::yield_now();
        }
        let start = Instant::now();
        while start.elapsed() < delay {
            hint::spin_loop();
        }
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| {
            start_after(delay);
            second()
        });
        start_after(Duration::ZERO);
        (first(), other.join().expect("the second panicked"))
    })
}

/// Delays that sweep across the time that one registration of `kind` takes on this machine.
fn sweep(nic: &Nic, kind: Kind) -> Result<impl Iterator<Item = Duration> + use<>> {
    let mut quickest = Duration::MAX;
    for _ in 0..3 {
        let (memory, start) = (Memory::new(kind, LENGTH)?, Instant::now());
        let _mr = nic.register(&memory.map, Access::READ_WRITE)?;
        quickest = quickest.min(start.elapsed());
    }
    Ok((0..ROUNDS).map(move |round| quickest * 2 * round / ROUNDS))
}

#[guest_test]
fn revoke_while_registering() -> Result<()> {
    let (nic, log) = (Nic::open()?, KernelLog::follow()?);
    for delay in sweep(&nic, Kind::Cma)? {
        let memory = Memory::new(Kind::Cma, LENGTH)?;
        let register = || nic.register(&memory.map, Access::READ_WRITE);
        let (mr, revoked) = race(register, delay, || memory.region().revoke());
        revoked?;
        if let Ok(mr) = mr {
            assert_status(nic.write(mr.remote(0), b"late"), Status::REMOTE_ACCESS);
        }
    }
    log.assert_silent()
}

/// The result is an error, a dead MR, or a live one on the new memory: never on the old.
#[guest_test]
fn map_fixed_while_registering() -> Result<()> {
    let (nic, log) = (Nic::open()?, KernelLog::follow()?);
    let (old, new) = (
        Memory::new(Kind::Sysfs, LENGTH)?,
        Memory::on(Kind::Sysfs, BAR, 0, LENGTH)?,
    );
    let canary = old.fill(0)?;
    for (round, delay) in sweep(&nic, Kind::Sysfs)?.enumerate() {
        let map = Mmap::shared(&old.file, old.file_offset, LENGTH)?;
        let register = || nic.register(&map, Access::READ_WRITE);
        let (mr, replaced) = race(register, delay, || map.overlay(0, &new.file, 0, LENGTH));
        replaced?;
        let bytes = pattern(round as u64 + 1, PAGE);
        match mr.map(|mr| nic.write(mr.remote(0), &bytes)) {
            Ok(Ok(())) => assert_bytes(&new.map.read(0, PAGE), &bytes),
            Ok(dead) => assert_status(dead, Status::REMOTE_ACCESS),
            Err(_) => {}
        }
    }
    assert_bytes(&old.contents()?, &canary);
    log.assert_silent()
}

fn invalidation_while_deregistering(kind: Kind) -> Result<()> {
    let (nic, log) = (Nic::open()?, KernelLog::follow()?);
    for (round, delay) in sweep(&nic, kind)?.enumerate() {
        let memory = Memory::new(kind, LENGTH)?;
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        let deregister = || mr.deregister().unwrap();
        let invalidate = || match kind {
            Kind::Sysfs => memory.map.unmap(0, LENGTH).unwrap(),
            _ => memory.region().revoke().unwrap(),
        };
        match round % 2 {
            0 => race(deregister, delay, invalidate),
            _ => race(invalidate, delay, deregister),
        };
        let module = Control::open()?.module()?;
        assert_eq!((module.mrs, module.mappings), (0, 0));
    }
    log.assert_silent()
}
for_kinds!(invalidation_while_deregistering: Cma, Sysfs);

#[guest_test]
fn revoke_while_faulting() -> Result<()> {
    for delay in sweep(&Nic::open()?, Kind::Cma)? {
        let memory = Memory::new(Kind::Cma, LENGTH)?;
        let pages = || {
            (0..LENGTH)
                .step_by(PAGE)
                .map(|at| memory.map.store_signal(at))
        };
        race(|| pages().count(), delay, || memory.region().revoke()).1?;
        assert!(
            pages().all(|signal| signal.is_some()),
            "a page outlived the revoke"
        );
    }
    Ok(())
}

#[guest_test]
fn unbind_while_creating() -> Result<()> {
    let device = peermem_harness::device::SPARE;
    for delay in sweep(&Nic::open()?, Kind::Bar)?.step_by(2) {
        let _binding = pci::Binding::new(device, "peermem")?;
        let (unbound, memory) = race(
            || pci::unbind(device),
            delay,
            || Memory::on(Kind::Bar, device, 0, PAGE),
        );
        unbound?;
        // Made before the unbind it is dead; made after it, it is borrowed.
        if let Ok(memory) = memory {
            let owned = memory.region().info()?.device_mode == peermem::DeviceMode::Owned;
            assert!(!(owned && memory.region().is_live()));
        }
    }
    Ok(())
}

/// One worker's share of [`all_at_once`]: mixed MRs that die in a random way under traffic.
fn churn(worker: u64) -> Result<()> {
    let (nic, mut random) = (Nic::open()?, fastrand::Rng::with_seed(worker));
    let offset = worker * LENGTH as u64;
    for _ in 0..8 {
        let (bar, cma) = (
            Memory::on(Kind::Sysfs, BAR, offset, PAGE)?,
            Memory::new(Kind::Cma, PAGE)?,
        );
        let map = Mmap::anonymous(3 * PAGE)?;
        map.overlay(0, &bar.file, offset, PAGE)?;
        map.overlay(PAGE, &cma.file, 0, PAGE)?;
        let mut mr = Some(nic.register(&map, Access::READ_WRITE)?);
        let traffic = Traffic::start(&nic, mr.as_ref().unwrap().remote(0), 3 * PAGE)?;
        match random.u8(..3) {
            0 => cma.region().revoke()?,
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
#[guest_test(seconds = 300)]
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
