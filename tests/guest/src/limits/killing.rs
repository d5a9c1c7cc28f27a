// SPDX-License-Identifier: MIT OR Apache-2.0

//! SIGKILL ends each long loop before its work is done. No clock judges that: a call that ran to
//! its end would have used up an id, or been counted as a registration.

use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use peermem::{Control, Options};
use peermem_harness::device::HUGE;
use peermem_harness::guest_test;
use peermem_verbs::Access;
use std::thread;
use std::time::Duration;

/// Far less than any of the calls takes, and more than it takes to get into its loop.
const HEAD_START: Duration = Duration::from_millis(10);

fn time_on_the_cpu(process: Pid) -> Result<Duration> {
    Ok(nix::time::clock_getcpuclockid(process)?.now()?.into())
}

/// Puts this process ahead of its children on one CPU, so that they run only while it sleeps.
fn take_precedence() -> Result<()> {
    let mut first = CpuSet::new();
    first.set(0)?;
    sched_setaffinity(Pid::from_raw(0), &first)?;
    let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    // SAFETY: the parameter is valid for the call.
    Errno::result(unsafe {
        libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 1 })
    })?;
    Ok(())
}

/// A child prepares, then is killed in the middle of `call`.
fn assert_killable<S, T>(
    prepare: impl FnOnce() -> Result<S>,
    call: impl FnOnce(&S) -> Result<T>,
) -> Result<()> {
    take_precedence()?;
    let control = Control::open()?;
    let progress = || {
        let next_id = control.create_host(PAGE as u64, Options::default())?.id();
        anyhow::Ok((next_id, control.module()?.total_registrations))
    };
    let child = Child::spawn(|parent| {
        let prepared = prepare()?;
        parent.notify()?;
        parent.wait()?;
        call(&prepared).context("it failed of itself").map(drop)
    })?;
    child.channel.wait()?;
    let ((id, registrations), start) = (progress()?, time_on_the_cpu(child.pid)?);
    // Only now: this process may have slept over those, and the call could have ended meanwhile.
    child.channel.notify()?;
    while time_on_the_cpu(child.pid)? < start + HEAD_START {
        child.check_running()?;
        assert_eq!(control.module()?.total_registrations, registrations);
        thread::sleep(Duration::from_millis(1));
    }
    child.kill()?;
    assert_eq!(progress()?, (id + 1, registrations), "it ran to the end");
    Ok(())
}

#[guest_test(kernels = [Distro], needs = [CmaAllocator])]
fn clearing_cma() -> Result<()> {
    assert_killable(
        || Ok(Control::open()?),
        |control| Ok(control.create_cma(384 * MIB as u64, Options::default())?),
    )
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn walking_page_tables() -> Result<()> {
    // The entries of one mapping, even of this BAR, can be read in little more than the head start.
    const MAPPINGS: usize = 16;
    let size = HUGE.size() as usize;
    let memory = Memory::on(Kind::Sysfs, HUGE, 0, PAGE)?;
    let prepare = || Ok(Mmap::repeated(&memory.file, size, MAPPINGS)?);
    assert_killable(prepare, |map| Ok(map.adopt(0, map.length())?))
}

#[guest_test(kernels = [Distro])]
fn pinning_the_pages_of_a_mixed_mr() -> Result<()> {
    let memory = Memory::new(Kind::Host, PAGE)?;
    let prepare = || {
        let map = Mmap::anonymous(768 * MIB)?;
        // First, so that the RDMA core gives up at once and leaves all pinning to the module.
        map.overlay(0, &memory.file, 0, PAGE)?;
        Ok((Nic::open()?, map))
    };
    assert_killable(prepare, |(nic, map)| {
        Ok(nic.register(map, Access::READ_WRITE)?)
    })
}
