// SPDX-License-Identifier: MIT OR Apache-2.0

//! Taking on other drivers' mappings: when it happens, and what is refused.

mod drm;
mod gpus;
mod p2pmem;
mod remedies;
mod signals;

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Cause, Control, DeviceMode, Reason, Source};
use peermem_harness::device::SPARE;
use peermem_harness::guest_test;
use peermem_verbs::Access;

const LENGTH: usize = 4 * PAGE;

fn parameter_or_ioctl_admits_it(kind: Kind) -> Result<()> {
    let (parameter, cause, source) = match kind.is_bar() {
        true => ("adopt_bars", Cause::AdoptBarsOff, Source::AdoptedBar),
        false => ("adopt_ram", Cause::AdoptRamOff, Source::AdoptedRam),
    };
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let _off = Parameter::set(parameter, "N")?;
    assert_eq!(nic.refusal(&memory.map, Access::READ_WRITE)?.cause, cause);

    let adopted = memory.adopt()?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)?;
    let info = adopted.info()?;
    assert_eq!((info.source, info.mrs), (source, 1));
    assert_eq!(
        (info.start, info.length),
        (memory.map.address(0), LENGTH as u64)
    );
    assert_eq!(info.device_mode == DeviceMode::Borrowed, kind.is_bar());

    // It admits one process, and only while the handle is open.
    in_child(|| {
        assert_eq!(
            Nic::open()?.refusal(&memory.map, Access::READ_WRITE)?.cause,
            cause
        );
        Ok(())
    })?;
    drop(adopted);
    assert_eq!(nic.refusal(&memory.map, Access::READ_WRITE)?.cause, cause);
    nic.assert_reaches(mr.remote(0), &memory)
}
for_kinds!(parameter_or_ioctl_admits_it: Sysfs, CmaHeap, VendorBuffer);

#[guest_test]
fn bars_are_adopted_by_default_and_ram_is_not() -> Result<()> {
    assert_eq!(read_text("/sys/module/peermem/parameters/adopt_bars")?, "Y");
    assert_eq!(read_text("/sys/module/peermem/parameters/adopt_ram")?, "N");
    let (bar, buffer) = (
        Memory::new(Kind::Sysfs, LENGTH)?,
        Memory::new(Kind::VendorBuffer, LENGTH)?,
    );
    let _default = Parameter::set("adopt_ram", "N")?;
    as_user(OUTSIDER, || {
        let nic = Nic::open()?;
        let (mr, bytes) = (
            nic.register(&bar.map, Access::READ_WRITE)?,
            pattern(1, LENGTH),
        );
        assert!(nic.register(&buffer.map, Access::READ_WRITE).is_err());
        Ok(nic.write(mr.remote(0), &bytes)?)
    })?;
    assert_bytes(&bar.contents()?, &pattern(1, LENGTH));
    as_user(MEMBER, || {
        let (nic, _adopted) = (Nic::open()?, buffer.adopt()?);
        let mr = nic.register(&buffer.map, Access::READ_WRITE)?;
        nic.assert_reaches(mr.remote(0), &buffer)
    })
}

#[guest_test]
fn handle_revokes_its_mrs_and_leaves_the_mapping() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, LENGTH)?);
    let adopted = memory.map.adopt(PAGE, 2 * PAGE)?;
    let register = |at, length| nic.register_range(&memory.map, at, length, Access::READ_WRITE);
    let (inside, around, beside) = (
        register(PAGE + 1, 100)?,
        register(0, LENGTH)?,
        register(0, PAGE)?,
    );
    let traffic = Traffic::start(&nic, inside.remote(0), 100)?;
    adopted.revoke()?;
    assert_revoked(&adopted, Reason::Requested)?;
    let canary = memory.fill(0)?;
    traffic.assert_cut_off()?;
    nic.assert_dead(around.remote(PAGE));
    assert_bytes(&memory.map.read(0, LENGTH), &canary);
    assert_bytes(&nic.read(beside.remote(0), PAGE)?, &canary[..PAGE]);

    assert_live(&*memory.map.adopt(PAGE, 2 * PAGE)?)?;
    assert!(Mmap::shared(&*adopted, 0, PAGE).is_err());
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn ioctl_refuses_by_name() -> Result<()> {
    let check =
        |result, errno, cause, asked| assert_eq!(refused(result, errno, cause).asked, asked);
    let (bar, region) = (
        Memory::new(Kind::Sysfs, LENGTH)?,
        Memory::new(Kind::Host, PAGE)?,
    );
    let (map, ordinary) = (&bar.map, Mmap::anonymous(PAGE)?);
    check(map.adopt(0, 0), Errno::EINVAL, Cause::ZeroLength, 0);
    check(
        map.adopt(1, PAGE),
        Errno::EINVAL,
        Cause::Unaligned,
        map.address(1),
    );
    check(map.adopt(0, 100), Errno::EINVAL, Cause::Unaligned, 100);
    let most = PAGE.wrapping_neg();
    check(
        map.adopt(0, most),
        Errno::EOVERFLOW,
        Cause::Overflow,
        most as u64,
    );
    check(
        map.adopt(0, LENGTH + PAGE),
        Errno::EFAULT,
        Cause::Unmapped,
        map.address(LENGTH),
    );
    check(
        ordinary.adopt(0, PAGE),
        Errno::EMEDIUMTYPE,
        Cause::HostMemory,
        ordinary.address(0),
    );
    check(
        region.adopt(),
        Errno::EMEDIUMTYPE,
        Cause::OwnMapping,
        region.map.address(0),
    );

    let first = map.adopt(0, 2 * PAGE)?;
    check(
        map.adopt(PAGE, 2 * PAGE),
        Errno::EEXIST,
        Cause::AlreadyAdopted,
        first.id(),
    );
    map.overlay(3 * PAGE, pci::open(SPARE, "resource2")?, 0, PAGE)?;
    let two_devices = map.adopt(2 * PAGE, 2 * PAGE);
    check(
        two_devices,
        Errno::EMEDIUMTYPE,
        Cause::MixedMemory,
        map.address(3 * PAGE),
    );
    assert_live(&first)
}

#[guest_test]
fn range_with_a_hole_is_refused() -> Result<()> {
    let nic = Nic::open()?;
    for kind in [Kind::Sysfs, Kind::Host] {
        let memory = Memory::new(kind, LENGTH)?;
        memory.map.unmap(2 * PAGE, PAGE)?;
        let refusal = nic.refusal(&memory.map, Access::REMOTE_READ)?;
        assert_eq!(
            (refusal.cause, refusal.asked),
            (Cause::Unmapped, memory.map.address(2 * PAGE))
        );
        assert_eq!(Control::open()?.module()?.mrs, 0);
    }
    Ok(())
}

#[guest_test]
fn driver_that_supplies_no_page() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::VendorBuffer, LENGTH)?);
    // After this the driver answers faults on the buffer with SIGBUS.
    write_text("/dev/vendor", "zap")?;
    assert_eq!(
        nic.refusal(&memory.map, Access::READ_WRITE)?.cause,
        Cause::NoPage
    );
    refused(memory.adopt(), Errno::EFAULT, Cause::NoPage);
    Ok(())
}

#[guest_test]
fn driver_that_keeps_taking_pages_back() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::VendorBar, LENGTH)?);
    let evicting = Parameter::of_module("vendor_driver", "one_page", "Y")?;
    let by_ioctl = refused(memory.adopt(), Errno::EAGAIN, Cause::MappingChanged);
    assert_eq!(by_ioctl.asked, memory.map.address(0));
    assert_eq!(nic.refusal(&memory.map, Access::READ_WRITE)?, by_ioctl);

    drop(evicting);
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)
}

/// Unmapping and closing gives the pages back to CMA while the MR is still registered.
fn freed_buffer_is_never_written(kind: Kind) -> Result<()> {
    let (nic, before) = (Nic::open()?, free_cma()?);
    let memory = Memory::new(kind, 64 * KIB)?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let traffic = Traffic::start(&nic, mr.remote(0), 64 * KIB)?;
    drop(memory);
    wait_until("the CMA is free", || Ok(free_cma()? == before))?;

    let heir = Memory::new(Kind::Cma, 4 * MIB)?;
    let canary = heir.fill(0)?;
    traffic.assert_cut_off()?;
    nic.assert_dead(mr.remote(0));
    assert_bytes(&heir.contents()?, &canary);
    Ok(())
}
for_kinds!(freed_buffer_is_never_written: CmaHeap, VendorBuffer; needs = [Cma]);
