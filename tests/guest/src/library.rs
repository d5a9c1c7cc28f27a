// SPDX-License-Identifier: MIT OR Apache-2.0

//! The crate's register calls and their explanations, its copies, and taking a device.

mod access;
mod again;
mod copies;

use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, setrlimit};
use peermem::{
    Access, Cause, DeviceMode, Mr, Options, Reason, Region, Request, Route, TakenDevice,
};
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::{Series, guest_test, series};
use peermem_verbs::Status;
use std::os::fd::AsFd;
use std::time::Duration;

on_stock_mlx5!(
    registers_exactly_the_part_asked_for(Bar),
    registers_exactly_the_part_asked_for(Host),
    forced_route_is_the_only_one_tried,
    efault_on_a_pointer_is_explained,
    adopted_range_never_registers_what_replaced_it,
    mr_keeps_its_mapping_until_it_is_deregistered,
);

fn register_pointer(nic: &Nic, map: &Mmap) -> peermem::Result<Mr> {
    // SAFETY: Rust keeps nothing in a test's mapping.
    unsafe {
        peermem::register_pointer(&nic.domain, map.as_ptr(), map.length(), Access::READ_WRITE)
    }
}

for_kinds!(registers_exactly_the_part_asked_for: Bar, Host; nics = [Rxe, ConnectX]);
fn registers_exactly_the_part_asked_for(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 4 * PAGE)?);
    let mut expected = memory.fill(1)?;
    let mapping = memory.region().map_range(PAGE as u64, 2 * PAGE)?;
    let request = Request::new(Access::READ_WRITE);
    let past_the_end = mapping.register(&nic.domain, request.range(PAGE, PAGE + 1));
    let end = format!("ends at {} bytes", 2 * PAGE + 1);
    let size = format!("only {} KiB", 2 * PAGE / KIB);
    assert_says(past_the_end.unwrap_err(), &[&end, &size]);
    let mr = mapping.register(&nic.domain, request.range(5, PAGE))?;
    assert_eq!(mr.route(), best_route());
    drop(mapping);

    let bytes = pattern(2, PAGE);
    nic.write(remote(&mr), &bytes)?;
    assert_status(nic.write(remote(&mr).at(PAGE), &[0]), Status::REMOTE_ACCESS);
    expected[PAGE + 5..][..PAGE].copy_from_slice(&bytes);
    assert_bytes(&memory.contents()?, &expected);
    Ok(mr.deregister()?)
}

#[guest_test(nics = [Rxe, ConnectX], kernels = [Distro])]
fn register_makes_only_the_system_calls_of_ibv_reg_mr() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let mapping = memory.region().map()?;
    let (plain, expected) =
        system_calls(|| nic.register(&memory.map, peermem_verbs::Access::READ_WRITE))?;
    let (ours, calls) = system_calls(|| mapping.register(&nic.domain, Access::READ_WRITE))?;
    drop((plain?, ours?));
    assert_eq!((calls.len(), calls), (1, expected));
    Ok(())
}

#[guest_test(kernels = [Stock])]
fn says_what_the_kernel_and_the_nic_lack() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let error = memory
        .region()
        .map()?
        .register(&nic.domain, Access::READ_WRITE)
        .unwrap_err();
    assert_says(
        &error,
        &[
            "no peer-memory ABI",
            if series() == Series::Linux6_1 {
                "they need the dma-buf route"
            } else {
                "for soft-RoCE, install the patched"
            },
            "rxe0 cannot import a dma-buf",
            "mlx5",
        ],
    );
    assert!(!error.to_string().contains("OFED"), "{error}");
    assert_eq!(error.errno(), libc::EOPNOTSUPP);
    let errnos = [Route::Peer, Route::DmaBuf].map(|route| error.route_errno(route));
    assert_eq!(errnos, [Some(libc::EFAULT), Some(libc::EOPNOTSUPP)]);
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX])]
fn forced_route_is_the_only_one_tried() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let by = |route| Request::new(Access::READ_WRITE).route(route);
    let mapping = memory.region().map()?;
    for (route, other, exists) in [
        (Route::DmaBuf, Route::Peer, on_connectx()),
        (Route::Peer, Route::DmaBuf, !on_dmabuf_route()),
    ] {
        let result = mapping.register(&nic.domain, by(route));
        if exists {
            let mr = result?;
            assert_eq!(mr.route(), route);
            nic.assert_reaches(remote(&mr), &memory)?;
        } else {
            let error = result.unwrap_err();
            assert_eq!(
                (error.errno(), error.route_errno(other)),
                (libc::EOPNOTSUPP, None)
            );
        }
    }

    let vendor = Memory::new(Kind::VendorBar, PAGE)?;
    let _off = Parameter::set("iommu_revoke", "N")?;
    refused(
        vendor.adopt()?.register(&nic.domain, by(Route::DmaBuf)),
        Errno::EOPNOTSUPP,
        Cause::Adopted,
    );
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX], kernels = [Distro], needs = [CmaHeap])]
fn foreign_dmabuf_is_checked_and_passed_to_the_nic() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::CmaHeap, PAGE)?);
    let import = |file: &std::fs::File, length| {
        peermem::register_dmabuf(&nic.domain, file.as_fd(), 0, length, 0, Access::READ_WRITE)
    };
    let register = |file: &std::fs::File, length| import(file, length).unwrap_err();
    if on_connectx() {
        nic.assert_reaches(remote(&import(&memory.file, PAGE)?), &memory)?;
    } else {
        assert_says(
            register(&memory.file, PAGE),
            &["rxe0 cannot import a dma-buf"],
        );
    }
    assert_says(
        register(&memory.file, 2 * PAGE),
        &[
            &format!("ends at {} KiB", 2 * PAGE / KIB),
            &format!("only {} KiB", PAGE / KIB),
        ],
    );
    assert_says(
        register(&pci::open(BAR, "config")?, PAGE),
        &["not a dma-buf"],
    );
    assert_says(
        register(&std::fs::File::open("/dev/null")?, PAGE),
        &["descriptor is read-only"],
    );
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX])]
fn efault_on_a_pointer_is_explained() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, 3 * PAGE)?);
    nic.assert_reaches(remote(&register_pointer(&nic, &memory.map)?), &memory)?;
    let off = Parameter::set("adopt_bars", "N")?;
    refused(
        register_pointer(&nic, &memory.map),
        Errno::EPERM,
        Cause::AdoptBarsOff,
    );
    drop(off);
    for map in [&memory.map, &Mmap::anonymous(3 * PAGE)?] {
        map.unmap(PAGE, PAGE)?;
        let hole = refused(register_pointer(&nic, map), Errno::EFAULT, Cause::Unmapped);
        assert_eq!(hole.asked, map.address(PAGE));
    }
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX])]
fn adopted_range_never_registers_what_replaced_it() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Sysfs, PAGE)?);
    let adopted = memory.adopt()?;
    assert_eq!(adopted.wait(Some(Duration::ZERO))?, None);
    nic.assert_reaches(
        remote(&adopted.register(&nic.domain, Access::READ_WRITE)?),
        &memory,
    )?;
    memory.map.overlay_anonymous(0, PAGE)?;
    assert_eq!(adopted.wait(None)?, Some(Reason::Unmapped));
    refused(
        adopted.register(&nic.domain, Access::READ_WRITE),
        Errno::EKEYREVOKED,
        Cause::Revoked,
    );
    Ok(())
}

/// The user is outside the group, and in namespaces where capabilities lift no limit.
#[guest_test(nics = [Rxe, ConnectX])]
fn memlock_error_gives_the_limit_and_the_need() -> Result<()> {
    let _names = Names;
    cli::text(&format!(
        "create part --bar {}:2:0:64M --owner outsider",
        BAR.bdf
    ))?;
    setrlimit(Resource::RLIMIT_MEMLOCK, 8 * MIB as u64, 8 * MIB as u64)?;
    as_user(OUTSIDER, || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        let (nic, mapping) = (Nic::open()?, Region::open("part")?.map()?);
        let mut request = Request::new(Access::READ_WRITE);
        if on_connectx() {
            // It has the other route too, which no limit applies to.
            let unlimited = mapping.register(&nic.domain, request)?;
            assert_eq!(unlimited.route(), Route::DmaBuf);
            request = request.route(Route::Peer);
        }
        let register = |length| mapping.register(&nic.domain, request.range(0, length));
        let error = register(64 * MIB).unwrap_err();
        assert_says(
            &error,
            &[
                "limit of this process is 8 MiB",
                "needs 64 MiB",
                "ulimit -l",
            ],
        );
        if !on_connectx() {
            assert_says(&error, &["dma-buf route"]);
        }
        assert_eq!(error.errno(), libc::ENOMEM);
        let mr = register(6 * MIB)?;
        assert_says(
            register(4 * MIB).unwrap_err(),
            &["needs 10 MiB, counting the 6 MiB"],
        );
        nic.write(remote(&mr), b"granted")?;
        assert_eq!(mapping.to_vec(0, 7)?, b"granted");
        Ok(())
    })
}

/// Some providers copy a small receive to its address with the CPU, whenever it arrives.
#[guest_test(nics = [Rxe, ConnectX])]
fn mr_keeps_its_mapping_until_it_is_deregistered() -> Result<()> {
    let (nic, control) = (Nic::open()?, peermem::Control::open()?);
    let region = control.create_host(PAGE as u64, Options::default())?;
    let ends: [fn(Mr); 2] = [drop, |mr| mr.deregister().unwrap()];
    for end in ends {
        let mr = region.map()?.register(&nic.domain, Access::READ_WRITE)?;
        let start = std::ptr::without_provenance(mr.address() as usize);
        assert_eq!(control.query(start, PAGE)?.id, Some(region.id()));
        end(mr);
        assert_eq!(control.query(start, PAGE)?.id, None);
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn taken_device_returns_to_its_driver() -> Result<()> {
    let _binding = pci::Binding::new(SPARE, "vendor_driver")?;
    let bar = pci::bar(SPARE);
    let taken = TakenDevice::take(bar.device)?;
    drop(TakenDevice::take(bar.device)?);
    let page = [peermem::BarRange::new(0, PAGE as u64)];
    let region = peermem::Control::open()?.create_bar(bar, &page, Options::default())?;
    assert_eq!(region.info()?.device_mode, DeviceMode::Owned);

    taken.give_back()?;
    assert_revoked(&region, Reason::DriverUnbound)?;
    assert_eq!(pci::driver(SPARE).as_deref(), Some("vendor_driver"));
    assert_eq!(
        read_text(SPARE.sysfs().join("driver_override"))?,
        "vendor_driver"
    );
    as_user(MEMBER, || {
        assert_says(TakenDevice::take(bar.device).unwrap_err(), &["run as root"]);
        Ok(())
    })
}
