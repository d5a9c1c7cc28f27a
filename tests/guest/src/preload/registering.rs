// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registrations that the preload library changes: on NICs that pin, and with on-demand paging.

use crate::support::cli::{self, Names};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::EOPNOTSUPP;
use peermem::{Cause, Region, Request};
use peermem_harness::{Means, guest_test, has};
use peermem_verbs::Access;
use rdma_sys::ibv_access_flags as Flags;
use std::os::fd::AsRawFd;

const ON_DEMAND: Access = Access::from_bits(Flags::IBV_ACCESS_ON_DEMAND.0);

fn publish(name: &str, options: &str) -> Result<(Region, Mmap)> {
    cli::text(format!("create {name} --host 64K {options}").trim_end())?;
    let region = Region::open(name)?;
    let map = Mmap::shared(&region, 0, 2 * PAGE)?;
    Ok((region, map))
}

#[guest_test(dmabuf_route, under_run)]
fn region_is_pinned_only_for_a_nic_that_refuses_all_else() -> Result<()> {
    let (_names, nic) = (Names, Nic::open()?);
    let (region, map) = publish("cam", "--allow-pin")?;
    let revocable = nic.register(&map, Access::READ_WRITE)?;
    assert_eq!(region.info()?.pinned, 0);

    let _pins = rxe_pins()?;
    let (pinned, bytes) = (
        nic.register(&map, Access::READ_WRITE)?,
        pattern(1, 2 * PAGE),
    );
    nic.write(pinned.remote(0), &bytes)?;
    assert_bytes(&map.read(0, 2 * PAGE), &bytes);
    cli::fails("revoke cam", &["pinned"])?;
    drop(pinned);
    wait_until("the export is released", || Ok(region.info()?.pinned == 0))?;
    cli::text("revoke cam")?;
    nic.assert_dead(revocable.remote(0));
    Ok(())
}

#[guest_test(dmabuf_route, under_run)]
fn right_to_pin_is_that_of_each_mappings_handle() -> Result<()> {
    let (_names, nic, _pins) = (Names, Nic::open()?, rxe_pins()?);
    let (_, without_right) = publish("plain", "")?;
    let (region, partly) = publish("cam", "--allow-pin")?;
    let lent = region.lend(peermem::Rights::READ | peermem::Rights::WRITE)?;
    partly.overlay(PAGE, lent, PAGE as u64, PAGE)?;
    let (bar, sysfs) = (
        Memory::new(Kind::Bar, PAGE)?,
        Memory::new(Kind::Sysfs, PAGE)?,
    );
    for map in [&without_right, &partly, &bar.map, &sysfs.map] {
        assert!(nic.register(map, Access::READ_WRITE).is_err());
        assert_eq!(latest_refusal()?.cause, Cause::ImporterNotRevocable);
    }
    nic.register_range(&partly, 0, PAGE, Access::READ_WRITE)?;
    cli::text("revoke plain").map(drop)
}

#[guest_test(dmabuf_route, under_run)]
fn control_device_is_kept_and_may_be_replaced_by_the_program() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let register = || {
        nic.assert_reaches(
            nic.register(&memory.map, Access::READ_WRITE)?.remote(0),
            &memory,
        )
    };
    register()?;
    // A refusal says nothing against the descriptor.
    assert!(
        nic.register(&Mmap::unmapped(PAGE), Access::READ_WRITE)
            .is_err()
    );
    register()?;
    let kept = descriptors_of("/dev/peermem")?;
    assert_eq!(kept.len(), 1);

    let other = std::fs::File::open("/dev/zero")?;
    // SAFETY: The preload library expects this of a program.
    assert_eq!(unsafe { libc::dup2(other.as_raw_fd(), kept[0]) }, kept[0]);
    register()?;
    assert!(descriptors_of("/dev/zero")?.contains(&kept[0]));
    assert_eq!(descriptors_of("/dev/peermem")?.len(), 1);
    Ok(())
}

#[guest_test(dmabuf_route)]
fn library_pins_by_pointer_only_when_asked() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, 2 * PAGE)?);
    // SAFETY: Rust keeps nothing in a test's mapping.
    let register = |request| unsafe {
        peermem::register_pointer(&nic.domain, memory.map.as_ptr(), 2 * PAGE, request)
    };
    let request = Request::new(peermem::Access::READ_WRITE);
    let _revocable = register(request.pinned())?;
    assert_eq!(memory.region().info()?.pinned, 0);

    let _pins = rxe_pins()?;
    refused(register(request), EOPNOTSUPP, Cause::ImporterNotRevocable);
    assert_eq!(
        register(request.range(PAGE, PAGE + 1)).unwrap_err().errno(),
        libc::ERANGE
    );
    let mr = register(request.pinned().range(PAGE, PAGE))?;
    assert_eq!(memory.region().info()?.pinned, 1);
    nic.write(remote(&mr), b"pinned")?;
    assert_eq!(memory.read(PAGE, 6)?, b"pinned");
    Ok(())
}

for_kinds!(on_demand_mr_works_and_is_revoked: Host, Sysfs; nics = [Rxe, ConnectX], both_routes, under_run);
fn on_demand_mr_works_and_is_revoked(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 2 * PAGE)?);
    let adopted = (!kind.is_region()).then(|| memory.adopt()).transpose()?;
    let mr = nic.register(&memory.map, Access::READ_WRITE | ON_DEMAND)?;
    nic.assert_reaches(mr.remote(0), &memory)?;
    adopted.map_or_else(|| memory.region().revoke(), |adopted| adopted.revoke())?;
    nic.assert_dead(mr.remote(0));
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, under_run)]
fn on_demand_mr_of_ordinary_memory_stays_one() -> Result<()> {
    let (nic, map) = (Nic::open()?, Mmap::anonymous(2 * PAGE)?);
    // An end that cannot be pinned is not yet device memory.
    map.unmap(PAGE, PAGE)?;
    let mr = nic.register(&map, Access::READ_WRITE | ON_DEMAND);
    if !has(Means::Odp) && !on_connectx() {
        assert!(mr.is_err());
        return Ok(());
    }
    let mr = mr?;
    map.overlay_anonymous(0, 2 * PAGE)?;
    nic.write(mr.remote(PAGE), b"paged")?;
    assert_eq!(map.read(PAGE, 5), b"paged");
    Ok(())
}
