// SPDX-License-Identifier: MIT OR Apache-2.0

//! Nothing announces that a BAR has moved or is off. Whoever sees it first revokes all that lies there.

use super::{LENGTH, assert_usable_again, memory};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::Signal;
use peermem::Reason;
use peermem_harness::device::SPARE;
use peermem_harness::guest_test;
use peermem_verbs::Access;
use std::os::unix::fs::FileExt;

fn assert_revoked_when_seen<T>(reason: Reason, event: impl Fn() -> Result<T>) -> Result<()> {
    let (nic, bystander) = (Nic::open()?, Memory::new(Kind::Bar, PAGE)?);
    type Look<'a> = &'a dyn Fn(&Memory);
    let looks: [(_, Look); 5] = [
        ("read", &|it| {
            assert_errno(it.file.read_at(&mut [0], 0), Errno::EHOSTDOWN)
        }),
        ("write", &|it| {
            assert_errno(it.file.write_at(&[0], 0), Errno::EHOSTDOWN)
        }),
        ("mmap", &|it| {
            assert_eq!(
                Mmap::shared(&it.file, 0, PAGE).err(),
                Some(Errno::EHOSTDOWN)
            )
        }),
        ("page fault", &|it| {
            assert_eq!(it.map.load_signal(0), Some(Signal::SIGBUS))
        }),
        ("registration", &|it| {
            assert!(nic.register(&it.map, Access::READ_WRITE).is_err())
        }),
    ];
    for (name, look) in looks {
        println!("{name}");
        let (seen, region) = (memory(Kind::Bar, SPARE)?, memory(Kind::Bar, SPARE)?);
        let sysfs = memory(Kind::Sysfs, SPARE)?;
        let adopted = sysfs.adopt()?;
        let register = |it: &Memory| nic.register(&it.map, Access::READ_WRITE);
        let (mrs, canary) = ([register(&region)?, register(&sysfs)?], region.fill(1)?);

        let lasting = event()?;
        look(&seen);
        assert_revoked_soon(seen.region(), reason)?;
        assert_revoked_soon(region.region(), reason)?;
        assert_revoked_soon(&adopted, reason)?;
        drop(lasting);

        mrs.iter().for_each(|mr| nic.assert_dead(mr.remote(0)));
        region.map.assert_raises_sigbus();
        assert_bytes(&region.read(0, LENGTH)?, &canary);
        assert_live(bystander.region())?;
    }
    assert_usable_again(SPARE)
}

#[guest_test]
fn bar_that_has_moved() -> Result<()> {
    let device = format!("device={}", SPARE.bdf);
    assert_revoked_when_seen(Reason::BarMoved, || {
        KernelModule::load("move_bar", &[&device])
    })
}

#[guest_test]
fn device_that_does_not_decode() -> Result<()> {
    assert_revoked_when_seen(Reason::DeviceOff, || pci::DecodingOff::new(SPARE))
}
