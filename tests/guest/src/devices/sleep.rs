// SPDX-License-Identifier: MIT OR Apache-2.0

//! A card may lose its memory while the machine sleeps.

use super::{assert_usable_again, memory};
use crate::support::pci::Binding;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::EHOSTDOWN;
use peermem::{BarRange, Cause, Control, Options, Reason};
use peermem_harness::device::{EDU, SPARE};
use peermem_harness::guest_test;
use peermem_verbs::Access;
use std::fs::File;

fn revokes_bars_and_not_ram(kind: Kind) -> Result<()> {
    let (nic, bar, ram) = (
        Nic::open()?,
        memory(kind, SPARE)?,
        Memory::new(Kind::Host, PAGE)?,
    );
    let (mr, bytes) = (nic.register(&ram.map, Access::READ_WRITE)?, ram.fill(1)?);
    let in_use = InUse::start(&nic, &bar, Adoption::ByIoctl)?;
    sleep_and_wake()?;
    in_use.assert_revoked(Reason::Sleep)?;
    assert_live(ram.region())?;
    assert_bytes(&nic.read(mr.remote(0), PAGE)?, &bytes);
    assert_usable_again(SPARE)
}
for_kinds!(revokes_bars_and_not_ram: Bar, Sysfs);

/// Hibernation begins when a program opens `/dev/snapshot`, and nobody is frozen until it says so.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn no_bar_or_card_is_admitted_until_the_machine_is_awake() -> Result<()> {
    let (control, _card) = (Control::open()?, Binding::new(EDU, "peermem")?);
    let (sysfs, first) = (memory(Kind::Sysfs, SPARE)?, [BarRange::new(0, PAGE as u64)]);
    let create = || control.create_bar(pci::bar(SPARE), &first, Options::default());
    let (old, card) = (create()?, pci::bar(EDU).device);

    let snapshot = File::options().write(true).open("/dev/snapshot")?;
    assert_revoked(&old, Reason::Sleep)?;
    let ram = control.create_host(PAGE as u64, Options::default())?;
    refused(create(), EHOSTDOWN, Cause::Asleep);
    refused(sysfs.adopt(), EHOSTDOWN, Cause::Asleep);
    refused(ram.attach(card, None), EHOSTDOWN, Cause::Asleep);

    drop(snapshot);
    ram.attach(card, None)?;
    assert_live(&*sysfs.adopt()?)?;
    assert_live(&*create()?)
}
