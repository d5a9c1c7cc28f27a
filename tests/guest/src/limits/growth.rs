// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's memory is charged to the caller's cgroup, and grows no faster than the work.
//! `make bench` shows the same of time. The debug kernel's allocations are not typical.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use peermem::sys::{PEERMEM_MAX_EXTENTS, PEERMEM_MAX_RANGES};
use peermem::{BarRange, Cause, Control, Options, Region};
use peermem_harness::device::BAR;
use peermem_harness::guest_test;
use peermem_verbs::Access;

/// Arrays double as they grow, so one of the two sizes may have been luckier.
const MOST_GROWTH: f64 = 10.0 * 1.7;

/// The same page over and over, so that no two ranges merge.
fn scattered_region(count: usize) -> Result<Region> {
    let ranges = vec![BarRange::new(0, PAGE as u64); count];
    Ok(Control::open()?.create_bar(pci::bar(BAR), &ranges, Options::default())?)
}

/// The bytes that the cgroup is charged for what `make` returns.
fn charge_for<T>(make: impl FnOnce() -> Result<T>) -> Result<usize> {
    let cgroup = Cgroup::new()?;
    let child = Child::spawn(|parent| {
        cgroup.join()?;
        let _made = make()?;
        parent.notify_and_hang()
    })?;
    child.channel.wait()?;
    let charged = cgroup.charged()?;
    child.kill().map(|()| charged)
}

/// `make` does `usual` units of work, then ten times that. Each costs at least `least` bytes.
fn assert_linear<T>(usual: usize, least: usize, make: impl Fn(usize) -> Result<T>) -> Result<()> {
    let (small, large) = (
        charge_for(|| make(usual))?,
        charge_for(|| make(10 * usual))?,
    );
    let growth = large as f64 / small as f64;
    println!("{small} bytes for {usual}, and {growth:.1} times that for ten times as many");
    assert!(large >= 10 * usual * least, "it is not all charged");
    assert!(growth <= MOST_GROWTH);
    Ok(())
}

/// The default limit of one user is the larger size.
#[guest_test(kernels = [Distro], seconds = 300, without_peer_rxe)]
fn regions() -> Result<()> {
    let control = Control::open()?;
    let most = control.module()?.max_regions;
    setrlimit(Resource::RLIMIT_NOFILE, 2 * most, 2 * most)?;
    assert_linear(most as usize / 10, PAGE + 512, |count| {
        let create = |_| raw::bare_region(&control);
        let mut regions = (0..count).map(create).collect::<Result<Vec<_>>>()?;
        if count > most as usize / 2 {
            regions.extend(
                (count..most as usize)
                    .map(create)
                    .collect::<Result<Vec<_>>>()?,
            );
            let one_more = control.create_host(PAGE as u64, Options::default());
            assert_eq!(
                refused(one_more, Errno::EDQUOT, Cause::TooManyRegions).limit,
                65_536
            );
        }
        Ok(regions)
    })
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn ranges() -> Result<()> {
    // Several regions, since a cgroup is charged in batches.
    const COPIES: usize = 2;
    assert_linear(PEERMEM_MAX_RANGES as usize / 10, COPIES * 32, |count| {
        let copies = (0..COPIES).map(|_| scattered_region(count));
        copies.collect::<Result<Vec<_>>>()
    })
}

#[guest_test(kernels = [Distro])]
fn mrs() -> Result<()> {
    let memory = Memory::new(Kind::Host, PAGE)?;
    assert_linear(500, 128, |count| {
        let nic = Nic::open()?;
        let mrs = (0..count).map(|_| nic.register(&memory.map, Access::READ_WRITE));
        Ok(mrs.collect::<Result<Vec<_>, _>>()?)
    })
}

/// The larger MR is within 3% of the most extents.
#[guest_test(kernels = [Distro])]
fn extents() -> Result<()> {
    let ranges = PEERMEM_MAX_RANGES as usize;
    let (region, length) = (scattered_region(ranges)?, ranges * PAGE);
    let usual = PEERMEM_MAX_EXTENTS as usize / ranges / 10;
    assert_linear(usual, ranges * 16, |copies| {
        let (nic, map) = (Nic::open()?, Mmap::repeated(&region, length, copies)?);
        let (mr, last) = (nic.register(&map, Access::READ_WRITE)?, map.length() - PAGE);
        let bytes = pattern(copies as u64, PAGE);
        nic.write(mr.remote(last), &bytes)?;
        assert_bytes(&map.read(last, PAGE), &bytes);
        Ok((mr, map))
    })
}
