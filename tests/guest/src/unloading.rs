// SPDX-License-Identifier: MIT OR Apache-2.0

//! Unloading the module, and taking the NIC away.

use crate::support::cli::Names;
use crate::support::*;
use anyhow::Result;
use itertools::Itertools;
use nix::errno::Errno;
use nix::kmod::{DeleteModuleFlags, ModuleInitFlags, delete_module, finit_module};
use nix::sys::stat::{Mode, SFlag, major, mknod};
use peermem::{Control, Options, Permissions, Region};
use peermem_harness::{device, guest_test};
use peermem_verbs::Access;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

fn unload() -> nix::Result<()> {
    delete_module(c"peermem", DeleteModuleFlags::O_NONBLOCK)
}

/// The module is loaded again on drop, even if the test has failed.
struct Reload;

impl Drop for Reload {
    fn drop(&mut self) {
        // The check after each test reports a failure.
        let _ = run(&peermem_harness::LOAD_MODULE);
    }
}

fn assert_works(nic: &Nic, kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, PAGE)?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)
}

#[guest_test]
fn efault_without_the_module_and_success_with_it() -> Result<()> {
    let (nic, bar) = (Nic::open()?, Memory::new(Kind::Sysfs, PAGE)?);
    let reload = Reload;
    unload()?;
    assert!(!Path::new("/dev/peermem").exists());
    let error = nic.register(&bar.map, Access::READ_WRITE).err();
    assert_eq!(error.and_then(|error| error.errno()), Some(libc::EFAULT));
    nic.register(&Mmap::anonymous(PAGE)?, Access::READ_WRITE)?;

    drop(reload);
    let mr = nic.register(&bar.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &bar)
}

/// `holder` is all that is left of what a process made.
fn assert_in_use<T>(what: &str, holder: T) -> Result<()> {
    assert_eq!(unload(), Err(Errno::EWOULDBLOCK), "held by {what}");
    drop(holder);
    wait_until_idle()
}

#[guest_test]
fn refused_while_in_use_and_clean_afterwards() -> Result<()> {
    let (nic, _reload) = (Nic::open()?, Reload);
    let region = || Memory::create(Kind::Host, PAGE, Options::default());
    let register = |map: &Mmap| nic.register(map, Access::READ_WRITE);
    let bar = Memory::new(Kind::Sysfs, PAGE)?;

    assert_in_use("the control device", Control::open()?)?;
    assert_in_use("a handle", region()?)?;
    let holder = Mmap::shared(region()?, 0, PAGE)?;
    assert_in_use("a mapping", holder)?;
    let holder = region()?.export()?;
    assert_in_use("a dma-buf", holder)?;
    let holder = register(&Memory::new(Kind::Host, PAGE)?.map)?;
    assert_in_use("an MR", holder)?;
    assert_in_use("an adopted range", bar.adopt()?)?;
    assert_in_use("an MR on an adopted range", register(&bar.map)?)?;
    assert_in_use("a withheld device", pci::Withheld::new(device::SPARE)?)?;
    let holder = register(&bar.map)?;
    drop(bar);
    assert_in_use("a revoked MR", holder)?;
    Ok(unload()?)
}

#[guest_test(without_peer_rxe)]
fn gives_back_a_device_that_it_drives() -> Result<()> {
    let (_binding, _reload) = (pci::Binding::new(device::SPARE, "peermem")?, Reload);
    unload()?;
    assert_eq!(pci::driver(device::SPARE), None);
    Ok(())
}

/// Container runtimes copy nodes with `mknod`, and nobody removes the copies.
#[guest_test]
fn stale_node_opens_nothing_even_after_reloads() -> Result<()> {
    let copy_of = |number: u64| format!("/dev/copy-of-{number}");
    let mut numbers = Vec::new();
    for _ in 0..3 {
        let reload = Reload;
        wait_until("the module unloads", || Ok(unload().is_ok()))?;
        assert!(Path::new("/sys/bus/platform/devices/peermem-numbers").exists());
        assert_eq!(read_text("/proc/devices")?.matches(" peermem\n").count(), 1);
        for &stale in &numbers {
            assert_errno(File::open(copy_of(stale)), Errno::ENXIO);
        }
        drop(reload);

        for _ in 0..3 {
            let (region, _names) = (Memory::create(Kind::Host, PAGE, Options::default())?, Names);
            region.publish("cam", Permissions::default())?;
            for &stale in &numbers {
                assert_errno(File::open(copy_of(stale)), Errno::ENXIO);
            }
            let number = fs::metadata("/dev/peermem-cam")?.rdev();
            mknod(&*copy_of(number), SFlag::S_IFCHR, Mode::S_IRUSR, number)?;
            let opened = Region::from_fd(File::open(copy_of(number))?.into())?;
            assert_eq!(opened.id(), region.id());
            numbers.push(number);
        }
    }
    assert!(numbers.iter().map(|&number| major(number)).all_equal());
    Ok(numbers
        .into_iter()
        .map(copy_of)
        .try_for_each(fs::remove_file)?)
}

/// Each unload comes right behind the last release, while teardown may still be queued.
fn reload(rounds: usize) -> Result<()> {
    let (nic, _reload) = (Nic::open()?, Reload);
    let image = File::open(run(&["modinfo", "--filename", "peermem"])?.trim_end())?;
    for round in 0..rounds {
        assert_works(&nic, [Kind::Host, Kind::Sysfs, Kind::Bar][round % 3])?;
        wait_until("the module unloads", || Ok(unload().is_ok()))?;
        if round + 1 < rounds {
            finit_module(&image, c"", ModuleInitFlags::empty())?;
        }
    }
    Ok(())
}

#[guest_test(kernels = [Distro], seconds = 300)]
fn hundred_reloads() -> Result<()> {
    reload(100)
}

#[guest_test(kernels = [Debug])]
fn six_reloads() -> Result<()> {
    reload(6)
}

#[guest_test(needs = [RxeDisassociate])]
fn nic_is_deleted_under_traffic() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, 4 * PAGE)?);
    let bar = Memory::new(Kind::Sysfs, PAGE)?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let adopted = nic.register(&bar.map, Access::READ_WRITE)?;
    let traffic = Traffic::start(&nic, mr.remote(0), 4 * PAGE)?;

    delete_link()?;
    assert_eq!(Control::open()?.module()?.mrs, 0);
    assert_live(memory.region())?;
    drop((traffic, mr, adopted, nic));

    add_link()?;
    let nic = Nic::open()?;
    for memory in [&memory, &bar] {
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        nic.assert_reaches(mr.remote(0), memory)?;
    }
    Ok(())
}
