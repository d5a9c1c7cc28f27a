// SPDX-License-Identifier: MIT OR Apache-2.0

//! The stated limits can be reached, and one step past them is refused by name.

mod growth;
mod kernel_log;
mod killing;
mod shares;

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use peermem::sys::{PEERMEM_LOG_SIZE, PEERMEM_MAX_RANGES};
use peermem::{BarRange, Cause, Control, Log, Options};
use peermem_harness::device::BAR;
use peermem_harness::{guest_test, host};
use peermem_verbs::Access;

#[guest_test]
fn regions_of_one_user() -> Result<()> {
    let _limit = Parameter::set("max_regions", "3")?;
    let (control, bar) = (Control::open()?, Memory::new(Kind::Sysfs, PAGE)?);
    let create = || control.create_host(PAGE as u64, Options::default());
    let mut held = vec![create()?, create()?, create()?];
    let refusal = refused(create(), Errno::EDQUOT, Cause::TooManyRegions);
    assert_eq!((refusal.asked, refusal.limit), (4, 3));
    refused(bar.adopt(), Errno::EDQUOT, Cause::TooManyRegions);
    assert_eq!(
        Nic::open()?.refusal(&bar.map, Access::NONE)?.cause,
        Cause::TooManyRegions
    );
    as_user(MEMBER, || Ok(create().map(drop)?))?;
    held.pop();
    wait_until("there is room again", || Ok(create().is_ok()))
}

#[guest_test(seconds = 300)]
fn ranges_of_one_region() -> Result<()> {
    let most = PEERMEM_MAX_RANGES as usize;
    let every_other_page = |index| BarRange::new((2 * index * PAGE) as u64, PAGE as u64);
    let ranges: Vec<_> = (0..=most).map(every_other_page).collect();
    let create = |ranges| Control::open()?.create_bar(pci::bar(BAR), ranges, Options::default());
    let refusal = refused(create(&ranges), Errno::EDQUOT, Cause::TooManyRanges);
    assert_eq!(
        (refusal.asked, refusal.limit),
        (most as u64 + 1, most as u64)
    );

    let (nic, region) = (Nic::open()?, create(&ranges[..most])?);
    let map = Mmap::shared(&region, 0, most * PAGE)?;
    let mr = nic.register(&map, Access::READ_WRITE)?;
    for index in [0, most / 2 - 1, most / 2, most - 1] {
        let bytes = pattern(index as u64, PAGE);
        nic.write(mr.remote(index * PAGE), &bytes)?;
        assert_bytes(&host::read(BAR, ranges[index].offset, PAGE)?, &bytes);
    }
    Ok(())
}

/// A region of the most ranges, mapped side by side until the MR would have too many.
#[guest_test(kernels = [Distro], seconds = 300)]
fn extents_of_one_mr() -> Result<()> {
    let ranges = vec![BarRange::new(0, PAGE as u64); PEERMEM_MAX_RANGES as usize];
    let region = Control::open()?.create_bar(pci::bar(BAR), &ranges, Options::default())?;
    let (length, most) = (
        ranges.len() * PAGE,
        peermem::sys::PEERMEM_MAX_EXTENTS as usize,
    );
    let map = Mmap::repeated(&region, length, most / ranges.len() + 1)?;
    let refusal = Nic::open()?.refusal(&map, Access::READ_WRITE)?;
    assert_eq!(
        (refusal.cause, refusal.limit),
        (Cause::TooManyExtents, most as u64)
    );
    Ok(())
}

#[guest_test]
fn refusals_fill_a_ring_and_not_the_kernel_log() -> Result<()> {
    let (log, control) = (KernelLog::follow()?, Control::open()?);
    let (before, extra) = (control.module()?.total_refusals, 10);
    let memory = Memory::new(Kind::Host, PAGE)?;
    memory.region().revoke()?;
    as_user(MEMBER, || {
        let nic = Nic::open()?;
        for _ in 0..u64::from(PEERMEM_LOG_SIZE) + extra {
            assert!(nic.register(&memory.map, Access::NONE).is_err());
            assert!(control.create_cma(1, Options::default()).is_err());
        }
        Ok(())
    })?;
    let oldest = control
        .next_event(Log::Refusals, before)?
        .expect("the log is full");
    assert_eq!((oldest.lost, oldest.sequence), (extra, before + extra + 1));
    log.assert_silent()
}

#[guest_test]
fn locked_memory_limit_binds_an_unprivileged_user() -> Result<()> {
    let memory = Memory::new(Kind::Bar, 4 * MIB)?;
    setrlimit(Resource::RLIMIT_MEMLOCK, 2 * MIB as u64, 2 * MIB as u64)?;
    as_user(MEMBER, || {
        let nic = Nic::open()?;
        let register = |length| nic.register_range(&memory.map, 0, length, Access::READ_WRITE);
        assert_eq!(
            register(4 * MIB).err().and_then(|error| error.errno()),
            Some(libc::ENOMEM)
        );
        // Each deregistration gives back what was charged.
        (0..4).try_for_each(|_| Ok(register(MIB)?.deregister()?))
    })
}

#[guest_test(without_peer_rxe)]
fn host_pages_are_charged_to_the_cgroup() -> Result<()> {
    let cgroup = Cgroup::new()?;
    cgroup.limit(16 * MIB)?;
    in_child(|| {
        cgroup.join()?;
        let control = Control::open()?;
        let _region = control.create_host(8 * MIB as u64, Options::default())?;
        assert!(cgroup.charged()? >= 8 * MIB);
        let more = control.create_host(16 * MIB as u64, Options::default());
        refused(more, Errno::ENOMEM, Cause::HostExhausted);
        Ok(())
    })?;
    wait_until("the charge is lifted", || Ok(cgroup.charged()? < 4 * MIB))
}

#[guest_test(without_peer_rxe)]
fn long_allocation_can_be_killed() -> Result<()> {
    let (cgroup, length) = (Cgroup::new()?, 768 * MIB);
    let child = Child::spawn(|parent| {
        cgroup.join()?;
        let _region = Memory::create(Kind::Host, length, Options::default())?;
        parent.notify_and_hang()
    })?;
    wait_until("it has begun", || Ok(cgroup.charged()? > 8 * MIB))?;
    child.kill()?;
    assert!(cgroup.peak()? < length, "it ran to the end");
    Ok(())
}
