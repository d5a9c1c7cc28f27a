// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each bad request gets its own errno, and a sentence with the cause and the numbers.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::{self, *};
use peermem::{Bar, BarRange, Bytes, CacheMode, Cause, Control, Features, Options, Region, sys};
use peermem_harness::device::{BAR, E1000E, NVME, SPARE};
use peermem_harness::{Means, guest_test, has};
use peermem_verbs::Access;
use std::os::unix::fs::FileExt;

const ONE_PAGE: u64 = PAGE as u64;
const ONE_MIB: u64 = MIB as u64;

/// Checks the refusal, that its sentence holds each of `words`, and that it made no region.
#[track_caller]
fn explained(
    attempt: impl FnOnce(&Control) -> peermem::Result<Region>,
    errno: Errno,
    cause: Cause,
    words: &[&str],
) -> Result<()> {
    let control = Control::open()?;
    let before = control.module()?;
    let result = attempt(&control);
    let sentence = result
        .as_ref()
        .err()
        .map(ToString::to_string)
        .unwrap_or_default();
    refused(result, errno, cause);
    for word in words {
        assert!(sentence.contains(word), "{word:?} is not in {sentence:?}");
    }
    wait_until("nothing is left of it", || {
        Ok(control.module()?.regions <= before.regions)
    })
}

fn range(bar: Bar, offset: u64, length: u64) -> impl Fn(&Control) -> peermem::Result<Region> {
    move |control| control.create_bar(bar, &[BarRange::new(offset, length)], Options::default())
}

fn first_page(bar: Bar) -> impl Fn(&Control) -> peermem::Result<Region> {
    range(bar, 0, ONE_PAGE)
}

fn physical(address: u64, length: u64) -> impl Fn(&Control) -> peermem::Result<Region> {
    move |control| control.create_physical(address, length, Options::default())
}

fn cma(length: u64) -> impl Fn(&Control) -> peermem::Result<Region> {
    move |control| control.create_cma(length, Options::default())
}

fn host(length: u64) -> impl Fn(&Control) -> peermem::Result<Region> {
    move |control| control.create_host(length, Options::default())
}

#[guest_test(without_peer_rxe)]
fn no_such_device() -> Result<()> {
    for address in [
        "0000:00:0f.0",
        "0000:00:03.1",
        "0000:ff:00.0",
        "0001:00:03.0",
    ] {
        let attempt = first_page(Bar::new(address.parse()?, 2));
        explained(
            attempt,
            ENODEV,
            Cause::NoDevice,
            &[address, "no such PCI device"],
        )?;
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn unusable_bars() -> Result<()> {
    // BAR 3 is the upper half of BAR 2, and 6 would be the ROM.
    for index in [1, 3, 5, 6, 255] {
        let words = format!("no BAR {index}");
        explained(
            first_page(pci::bar_at(BAR, index)),
            ENXIO,
            Cause::NoBar,
            &[&words],
        )?;
    }
    let ports = first_page(pci::bar_at(E1000E, 2));
    explained(ports, EMEDIUMTYPE, Cause::IoBar, &["BAR 2", "I/O ports"])?;
    let registers = first_page(pci::bar_at(BAR, 0));
    explained(
        registers,
        EMEDIUMTYPE,
        Cause::UnmappableBar,
        &["256 bytes", &Bytes(ONE_PAGE).to_string()],
    )?;

    let options = Options::default().cache(CacheMode::WriteCombined);
    let combined = |control: &Control| {
        control.create_bar(
            pci::bar_at(E1000E, 0),
            &[BarRange::new(0, ONE_PAGE)],
            options,
        )
    };
    explained(
        combined,
        EOPNOTSUPP,
        Cause::NotPrefetchable,
        &["BAR 0", "not prefetchable"],
    )
}

#[guest_test(without_peer_rxe)]
fn range_past_the_bar() -> Result<()> {
    let (bar, size) = (pci::bar(BAR), BAR.size());
    for (offset, length) in [
        (0, size + ONE_PAGE),
        (size, ONE_PAGE),
        (1 << 32, ONE_PAGE),
        (0, 1 << 63),
    ] {
        let end = Bytes(offset + length).to_string();
        explained(
            range(bar, offset, length),
            ERANGE,
            Cause::PastBar,
            &[&end, "256 MiB"],
        )?;
    }
    let ranges = [BarRange::new(0, ONE_PAGE), BarRange::new(size, ONE_MIB)];
    let second = |control: &Control| control.create_bar(bar, &ranges, Options::default());
    explained(second, ERANGE, Cause::PastBar, &["257 MiB", "256 MiB"])?;
    let last_page = pci::resource(BAR, pci::MEMORY_BAR)?.end - ONE_PAGE;
    let attempt = physical(last_page, ONE_PAGE + ONE_MIB);
    explained(attempt, ERANGE, Cause::PastBar, &["257 MiB", "256 MiB"])
}

#[guest_test(without_peer_rxe)]
fn zero_and_overflowing_lengths() -> Result<()> {
    let (bar, start) = (pci::bar(BAR), pci::resource(BAR, pci::MEMORY_BAR)?.start);
    let no_ranges = |control: &Control| control.create_bar(bar, &[], Options::default());
    let empty: [&dyn Fn(&Control) -> _; 5] = [
        &range(bar, 0, 0),
        &no_ranges,
        &physical(start, 0),
        &cma(0),
        &host(0),
    ];
    for attempt in empty {
        explained(attempt, EINVAL, Cause::ZeroLength, &["length is zero"])?;
    }
    let most = ONE_PAGE.wrapping_neg();
    let words = [&format!("{most:#x}"), "wrap"];
    explained(
        range(bar, 2 * ONE_PAGE, most),
        EOVERFLOW,
        Cause::Overflow,
        &words,
    )?;
    explained(
        range(bar, most, 2 * ONE_PAGE),
        EOVERFLOW,
        Cause::Overflow,
        &words,
    )?;
    explained(physical(start, most), EOVERFLOW, Cause::Overflow, &words)?;
    if has(Means::Cma) {
        explained(cma(most), EDQUOT, Cause::CmaQuota, &["1 GiB"])?;
    }
    explained(host(most), EDQUOT, Cause::HostQuota, &["4 GiB"])
}

#[guest_test(without_peer_rxe)]
fn part_of_a_page_is_never_widened() -> Result<()> {
    let (bar, start) = (pci::bar(BAR), pci::resource(BAR, pci::MEMORY_BAR)?.start);
    let halves: [&dyn Fn(&Control) -> _; 5] = [
        &range(bar, 2048, ONE_PAGE),
        &range(bar, 0, 2048),
        &physical(start, 2048),
        &cma(2048),
        &host(2048),
    ];
    for attempt in halves {
        explained(
            attempt,
            EINVAL,
            Cause::Unaligned,
            &["2048", &format!("page size, {PAGE}")],
        )?;
    }
    let address = format!("{:#x}", start + 1);
    explained(
        physical(start + 1, ONE_PAGE),
        EINVAL,
        Cause::Unaligned,
        &[&address],
    )
}

#[guest_test(needs = [SmallPages])]
fn msix_pages() -> Result<()> {
    // The e1000e has its table in the first page of BAR 3, and its pending bits in the third.
    let bar = pci::bar_at(E1000E, 3);
    explained(
        first_page(bar),
        EACCES,
        Cause::Msix,
        &["MSI-X", "0x0 to 0x1000"],
    )?;
    let pending = range(bar, ONE_PAGE, 2 * ONE_PAGE);
    explained(pending, EACCES, Cause::Msix, &["0x2000 to 0x3000"])?;
    range(bar, ONE_PAGE, ONE_PAGE)(&Control::open()?)?;

    // The NVMe controller has them behind two pages of registers.
    let table = pci::resource(NVME, 0)?.start + 2 * ONE_PAGE;
    explained(physical(table, ONE_PAGE), EACCES, Cause::Msix, &["0x2000"])?;
    range(pci::bar_at(NVME, 0), 0, 2 * ONE_PAGE)(&Control::open()?)?;

    // sysfs maps the table for the CPU, but no NIC may have it.
    let map = Mmap::shared(pci::open(E1000E, "resource3")?, 0, PAGE)?;
    assert_eq!(
        Nic::open()?.refusal(&map, Access::READ_WRITE)?.cause,
        Cause::Msix
    );
    refused(map.adopt(0, PAGE), EACCES, Cause::Msix);
    Ok(())
}

/// With larger pages, the registers in front of the table go with it.
#[guest_test(without_peer_rxe)]
fn msix_table_takes_its_whole_page() -> Result<()> {
    let page = 0x2000 / ONE_PAGE * ONE_PAGE;
    let words = format!("{page:#x} to ");
    explained(
        range(pci::bar_at(NVME, 0), page, ONE_PAGE),
        EACCES,
        Cause::Msix,
        &[&words],
    )
}

#[guest_test]
fn claimed_bar_needs_the_parameter() -> Result<()> {
    let _binding = pci::Binding::new(SPARE, "vendor_driver")?;
    let words = ["claimed BAR 2", "CONFIG_IO_STRICT_DEVMEM", "claimed_bars"];
    explained(
        first_page(pci::bar(SPARE)),
        EBUSY,
        Cause::BarClaimed,
        &words,
    )?;
    let start = pci::resource(SPARE, pci::MEMORY_BAR)?.start;
    explained(physical(start, ONE_PAGE), EBUSY, Cause::BarClaimed, &words)?;

    let _claimed_bars = Parameter::set("claimed_bars", "Y")?;
    let (nic, memory) = (Nic::open()?, Memory::on(Kind::Bar, SPARE, 0, PAGE)?);
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)
}

/// The debug kernel has no driver that claims exclusively.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn exclusive_bar_is_refused_even_with_the_parameter() -> Result<()> {
    let _claimed_bars = Parameter::set("claimed_bars", "Y")?;
    let _binding = pci::Binding::new(E1000E, "e1000e")?;
    let attempt = first_page(pci::bar_at(E1000E, 0));
    explained(attempt, EBUSY, Cause::BarExclusive, &["BAR 0 exclusively"])?;
    run(&["modprobe", "--remove", "e1000e"]).map(drop)
}

#[guest_test]
fn device_that_does_not_decode() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::on(Kind::Bar, SPARE, 0, PAGE)?);
    // Or a page fault may be the first to notice.
    memory.map.read(0, 1);
    let _off = pci::DecodingOff::new(SPARE)?;
    assert_eq!(
        nic.refusal(&memory.map, Access::READ_WRITE)?.cause,
        Cause::DeviceOff
    );
    explained(
        first_page(pci::bar(SPARE)),
        EHOSTDOWN,
        Cause::DeviceOff,
        &["decoding off"],
    )
}

#[guest_test]
fn bar_that_has_moved() -> Result<()> {
    let (nic, old) = (Nic::open()?, Memory::on(Kind::Bar, SPARE, 0, PAGE)?);
    // Or a page fault may be the first to notice.
    old.map.read(0, 1);
    let before = pci::resource(SPARE, pci::MEMORY_BAR)?;
    let device = format!("device={}", SPARE.bdf);
    drop(KernelModule::load("move_bar", &[&device])?);
    assert_ne!(pci::resource(SPARE, pci::MEMORY_BAR)?, before);

    let refusal = nic.refusal(&old.map, Access::READ_WRITE)?;
    assert_eq!(
        (refusal.cause, refusal.asked),
        (Cause::BarMoved, pci::MEMORY_BAR.into())
    );
    assert_eq!(Mmap::shared(&old.file, 0, PAGE).err(), Some(EKEYREVOKED));
    assert_errno(old.file.write_at(b"no", 0), EKEYREVOKED);

    let new = Memory::on(Kind::Bar, SPARE, 0, PAGE)?;
    let mr = nic.register(&new.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &new)
}

#[guest_test(without_peer_rxe)]
fn physical_address_outside_any_bar() -> Result<()> {
    let region = Memory::create(Kind::Host, PAGE, Options::default())?;
    let in_region = region.info()?.physical.expect("root sees it");
    let start = if cfg!(target_arch = "aarch64") {
        1024 * ONE_MIB
    } else {
        0
    };
    for ram in [start + 16 * ONE_MIB, in_region] {
        let words = format!("{ram:#x} is RAM");
        explained(
            physical(ram, ONE_PAGE),
            EMEDIUMTYPE,
            Cause::AddressIsRam,
            &[&words],
        )?;
    }
    // x86's local APIC, and a hole.
    for unowned in [0xfee0_0000, 1 << 50] {
        let words = format!("no BAR contains physical address {unowned:#x}");
        explained(
            physical(unowned, ONE_PAGE),
            ENXIO,
            Cause::AddressUnowned,
            &[&words],
        )?;
    }
    Ok(())
}

#[guest_test]
fn no_privilege() -> Result<()> {
    let start = pci::resource(BAR, pci::MEMORY_BAR)?.start;
    let only_ram_is_given = || {
        let words = ["CAP_SYS_RAWIO"];
        explained(
            first_page(pci::bar(BAR)),
            EPERM,
            Cause::NoCapability,
            &words,
        )?;
        explained(
            physical(start, ONE_PAGE),
            EPERM,
            Cause::NoCapability,
            &words,
        )?;
        let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        nic.assert_reaches(mr.remote(0), &memory)
    };
    without_capability(CAP_SYS_RAWIO, only_ram_is_given)?;
    as_user(MEMBER, only_ram_is_given)?;
    as_user(OUTSIDER, || {
        let error = Control::open().expect_err("an outsider opened it");
        assert_eq!(error.errno(), libc::EACCES);
        assert!(error.to_string().contains("group rdma"), "{error}");
        Ok(())
    })?;

    // Root of a user namespace has every capability, but over nothing real.
    in_child(|| {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWUSER)?;
        explained(
            first_page(pci::bar(BAR)),
            EPERM,
            Cause::NoCapability,
            &["CAP_SYS_RAWIO"],
        )
    })
}

#[guest_test(machines = [NoCma], kernels = [Distro], needs = [Cma])]
fn no_cma_area() -> Result<()> {
    assert!(!Control::open()?.module()?.features.contains(Features::CMA));
    explained(
        cma(ONE_PAGE),
        ENOMEDIUM,
        Cause::NoCma,
        &["no CMA area", "cma="],
    )?;
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, 16 * PAGE)?);
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)
}

/// Lockdown lasts until reboot. This machine has few tests, so none is needed.
#[guest_test(machines = [NoCma], kernels = [Distro], spoils_machine)]
fn lockdown_leaves_only_the_drivers_own_mapping() -> Result<()> {
    let (nic, vendors) = (Nic::open()?, Memory::new(Kind::VendorBar, PAGE)?);
    write_text("/sys/kernel/security/lockdown", "integrity")?;
    let start = pci::resource(BAR, pci::MEMORY_BAR)?.start;
    explained(
        first_page(pci::bar(BAR)),
        EPERM,
        Cause::Lockdown,
        &["lockdown"],
    )?;
    explained(
        physical(start, ONE_PAGE),
        EPERM,
        Cause::Lockdown,
        &["lockdown"],
    )?;
    let mr = nic.register(&vendors.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &vendors)
}

#[guest_test(needs = [Cma])]
fn cma_exhausted() -> Result<()> {
    let _held = Memory::create(Kind::Cma, MIB, Options::default())?;
    let free = unoccupied_cma()?;
    for length in [free.max(free_cma()?) + ONE_PAGE, 1000 * ONE_MIB] {
        let words = [
            Bytes(length).to_string(),
            format!("{} is free", Bytes(free)),
        ];
        explained(
            cma(length),
            ENOSPC,
            Cause::CmaExhausted,
            &[&words[0], &words[1]],
        )?;
    }
    Ok(())
}

fn quotas_are_for_each_user(kind: Kind) -> Result<()> {
    let (parameter, cause) = match kind {
        Kind::Cma => ("cma_quota_mib", Cause::CmaQuota),
        _ => ("host_quota_mib", Cause::HostQuota),
    };
    let _quota = Parameter::set(parameter, "3")?;
    let create = |length| Memory::create(kind, length, Options::default());
    let first = create(2 * MIB)?;
    let attempt = |control: &Control| match kind {
        Kind::Cma => cma(2 * ONE_MIB)(control),
        _ => host(2 * ONE_MIB)(control),
    };
    explained(attempt, EDQUOT, cause, &["2 MiB", "1 MiB left", parameter])?;
    let _rest = create(MIB)?;
    as_user(MEMBER, || create(3 * MIB).map(drop))?;
    first.revoke()?;
    wait_until("the quota is given back", || Ok(create(2 * MIB).is_ok()))
}
for_kinds!(quotas_are_for_each_user: Cma, Host; without_peer_rxe);

#[guest_test(without_peer_rxe)]
fn search_for_restricted_devices() -> Result<()> {
    let control = Control::open()?;
    let admit = |flags| {
        let call = sys::peermem_device {
            header: sys::peermem_header {
                flags,
                ..Default::default()
            },
            device: pci::bar_at(BAR, 0).to_raw(),
            ..Default::default()
        };
        sys::call(&control, sys::PEERMEM_ADMIT_DEVICE, call, "admit")
    };
    let find = sys::PEERMEM_ADMIT_DRY_RUN | sys::PEERMEM_ADMIT_FIND;
    refused(admit(find), ENOENT, Cause::NotFound);

    let _withheld = [pci::Withheld::new(NVME)?, pci::Withheld::new(BAR)?];
    refused(
        admit(sys::PEERMEM_ADMIT_FIND),
        EOPNOTSUPP,
        Cause::UnknownFlags,
    );
    as_user(MEMBER, || {
        let found = control
            .restricted()?
            .into_iter()
            .map(|it| (it.device, it.is_withheld));
        assert!(found.eq([BAR, NVME].map(|it| (pci::bar(it).device, true))));
        Ok(())
    })
}

#[guest_test(without_peer_rxe)]
fn search_for_overlaps() -> Result<()> {
    let control = Control::open()?;
    let region = first_page(pci::bar(BAR))(&control)?;
    let _twin = first_page(pci::bar(BAR))(&control)?;
    assert_eq!(control.overlapping(region.id())?.len(), 1);
    assert_eq!(control.overlapping(u64::MAX)?.len(), 0);
    without_capability(CAP_SYS_ADMIN, || {
        refused(control.overlapping(region.id()), EPERM, Cause::NoCapability);
        Ok(())
    })?;
    let call = sys::peermem_info {
        overlapping_id: region.id(),
        ..Default::default()
    };
    refused(
        sys::call(&region, sys::PEERMEM_GET_INFO, call, "ask"),
        EOPNOTSUPP,
        Cause::UnknownValue,
    );
    Ok(())
}
