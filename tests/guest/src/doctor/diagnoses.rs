// SPDX-License-Identifier: MIT OR Apache-2.0

//! States that look like others. `doctor` and the library must name the true one.

use super::{findings, hide, with_own_mounts};
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use peermem::{Access, Region, Request, Route};
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::guest_test;
use std::fs::{self, File};
use std::os::unix::fs::symlink;

fn doctor(topic: &str) -> Result<String> {
    Ok(findings(&cli::json("doctor")?, topic))
}

#[track_caller]
fn assert_blames(text: impl ToString, cause: &str, not: &str) {
    let text = text.to_string();
    assert!(text.contains(cause) && !text.contains(not), "{text}");
}

fn limit_memlock(bytes: usize) -> Result<()> {
    Ok(setrlimit(
        Resource::RLIMIT_MEMLOCK,
        bytes as u64,
        bytes as u64,
    )?)
}

fn pointer_error(nic: &Nic, map: &Mmap) -> peermem::Error {
    // SAFETY: Rust keeps nothing in a test's mapping.
    unsafe {
        peermem::register_pointer(&nic.domain, map.as_ptr(), map.length(), Access::READ_WRITE)
    }
    .unwrap_err()
}

fn peer_route_error(nic: &Nic, name: &str) -> Result<peermem::Error> {
    let request = Request::new(Access::READ_WRITE).route(Route::Peer);
    Ok(Region::open(name)?
        .map()?
        .register(&nic.domain, request)
        .unwrap_err())
}

fn publish_more_than_the_limit(owner: &str) -> Result<()> {
    cli::text(&format!(
        "create {owner} --bar {}:2:0:16M --owner {owner}",
        BAR.bdf
    ))?;
    limit_memlock(8 * MIB)
}

#[guest_test(kernels = [Stock])]
fn memlock_is_not_blamed_without_the_peer_abi() -> Result<()> {
    let _names = Names;
    for user in [MEMBER, OUTSIDER] {
        publish_more_than_the_limit(user)?;
        as_user(user, || {
            let nic = Nic::open()?;
            let error = peer_route_error(&nic, user)?;
            assert_blames(&error, "no peer-memory ABI", "memlock");
            assert_eq!(error.route_errno(Route::Peer), Some(libc::ENOMEM));
            let ordinary = Mmap::anonymous(16 * MIB)?;
            assert_blames(pointer_error(&nic, &ordinary), "memlock", "ABI");
            Ok(())
        })?;
    }
    Ok(())
}

#[guest_test(dmabuf_route, kernels = [Distro])]
fn memlock_is_not_blamed_if_the_driver_asks_no_peer_client() -> Result<()> {
    let _names = Names;
    publish_more_than_the_limit(MEMBER)?;
    as_user(MEMBER, || {
        let error = peer_route_error(&Nic::open()?, MEMBER)?;
        assert_blames(error, "rxe0 does not use peer-memory clients", "memlock");
        Ok(())
    })
}

#[guest_test(kernels = [Stock])]
fn ordinary_memory_does_not_blame_the_peer_abi() -> Result<()> {
    let empty = File::create_new("/tmp/empty")?;
    fs::remove_file("/tmp/empty")?;
    let error = pointer_error(&Nic::open()?, &Mmap::shared(empty, 0, MIB)?);
    assert_blames(&error, "past the end of a file", "ABI");
    assert_eq!(error.errno(), libc::EFAULT);
    Ok(())
}

/// No such NIC can be emulated. Soft-RoCE fails with the same errno, and is given their drivers.
#[guest_test(kernels = [Distro])]
fn nic_is_not_told_to_be_what_it_is() -> Result<()> {
    const CLASS: &str = "/sys/class/infiniband";
    with_own_mounts(|| {
        let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, MIB)?);
        let real = fs::canonicalize(format!("{CLASS}/rxe0"))?;
        hide(CLASS)?;
        fs::create_dir_all(format!("{CLASS}/rxe0/device"))?;
        for entry in fs::read_dir(real)? {
            let entry = entry?;
            symlink(
                entry.path(),
                std::path::Path::new(CLASS)
                    .join("rxe0")
                    .join(entry.file_name()),
            )?;
        }
        let (link, mapping) = (
            format!("{CLASS}/rxe0/device/driver"),
            memory.region().map()?,
        );
        for (driver, remedy) in [
            ("mlx5_core", "in the NIC's firmware"),
            ("i40e", "update the kernel"),
            ("ice", "update the kernel"),
            ("idpf", "update the kernel"),
        ] {
            symlink(format!("/sys/bus/pci/drivers/{driver}"), &link)?;
            let request = Request::new(Access::READ_WRITE).route(Route::DmaBuf);
            assert_blames(
                mapping.register(&nic.domain, request).unwrap_err(),
                remedy,
                "such as",
            );
            assert_blames(doctor("nic")?, remedy, "such as");
            fs::remove_file(&link)?;
        }
        Ok(())
    })
}

#[guest_test(kernels = [Distro])]
fn limits_of_the_user_do_not_count_against_a_route() -> Result<()> {
    let assert_untried = |cause| {
        as_user(MEMBER, || {
            let found = doctor("nic")?;
            assert_says(
                &found,
                &["the peer route is present -> it could not be tried"],
            );
            assert_blames(found, cause, "no NIC has a route");
            Ok(())
        })
    };
    let quota = Parameter::set("host_quota_mib", "0")?;
    assert_untried("host_quota_mib")?;
    drop(quota);
    limit_memlock(0)?;
    assert_untried("memlock")
}

#[guest_test(kernels = [Distro])]
fn what_a_container_hides_is_not_taken_for_absent() -> Result<()> {
    with_own_mounts(|| {
        hide("/dev")?;
        // It is the standard input of the command.
        File::create("/dev/null")?;
        hide("/sys/kernel/security")?;
        let report = cli::json("doctor")?;
        assert_blames(findings(&report, "module"), "pass the device in", "as root");
        assert_blames(findings(&report, "nic"), "no NIC can be opened", "route");
        assert_blames(findings(&report, "lockdown"), "not known", "not locked");
        Ok(())
    })
}

/// `dma::ram_that_would_bounce_is_refused` shows that the warning is true.
#[guest_test(machines = [Bounce], kernels = [Distro], without_peer_rxe)]
fn bouncing_guest_is_not_sent_to_the_iommu() -> Result<()> {
    // A saved sysfs stands for a guest under SEV-SNP.
    fs::create_dir_all("/tmp/snp/devices/platform/sev-guest")?;
    for (sysfs, cause) in [
        ("/sys", "warning: the kernel was booted with swiotlb=force"),
        ("/tmp/snp", "warning: this is a confidential guest"),
    ] {
        let report = cli::json(&format!("doctor --sysfs {sysfs}"))?;
        let found = findings(&report, "iommu") + &findings(&report, "bounce");
        assert_blames(found, cause, "translating");
    }
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn warns_of_revoked_published_regions_until_they_are_mended() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 1M")?;
    cli::text(&format!("create card --bar {}:2", SPARE.bdf))?;
    let unnamed = Memory::new(Kind::Host, MIB)?;
    unnamed.region().revoke()?;
    cli::text("revoke cam")?;
    cli::text(&format!("revoke --device {}", SPARE.bdf))?;
    let found = doctor("revoke");
    let admit = format!("admit {}", SPARE.bdf);
    cli::text(&admit)?;
    let found = found?;
    assert_eq!(found.lines().count(), 3, "{found}");
    assert_says(
        found,
        &[
            "is withheld",
            "warning: cam is still published, but was revoked",
            "-> `peermem renew cam`",
            &format!("after `peermem {admit}`, `peermem renew card`"),
        ],
    );
    cli::text("renew card")?;
    cli::text("remove cam")?;
    assert_eq!(doctor("revoke")?, "");
    Ok(())
}
