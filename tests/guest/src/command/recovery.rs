// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reflashing a card, and getting its regions back: `revoke --device`, `admit`, `renew` and
//! `apply --replace`.

use super::{FILE, assert_has, names};
use crate::support::cli::{self, Background, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use peermem::{Cause, Control, DeviceMode, Options, Reason, Region};
use peermem_harness::device::SPARE;
use peermem_harness::{guest_test, host};
use peermem_verbs::Access;
use serde_json::json;
use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

const LENGTH: usize = 4 * PAGE;

/// Admits the spare device on drop.
struct Admission;

impl Drop for Admission {
    fn drop(&mut self) {
        let _ = cli::text(&format!("admit {}", SPARE.bdf));
    }
}

/// A node as a container has it.
struct BindMount;

impl BindMount {
    const PATH: &str = "/tmp/container-node";

    fn of(name: &str) -> Result<Self> {
        File::create(Self::PATH)?;
        run(&[
            "mount",
            "--bind",
            &format!("/dev/peermem-{name}"),
            Self::PATH,
        ])
        .map(|_| Self)
    }

    fn open(&self) -> Result<Region> {
        let file = File::options().read(true).write(true).open(Self::PATH)?;
        Ok(Region::from_fd(file.into())?)
    }
}

impl Drop for BindMount {
    fn drop(&mut self) {
        let _ = run(&["umount", "--lazy", Self::PATH]);
    }
}

/// Registers its sysfs mapping again and again, and writes through each MR that it gets.
fn insist(memory: &Memory, counts: &[AtomicUsize; 2], stop: &AtomicBool) -> Result<()> {
    let nic = Nic::open()?;
    while !stop.load(SeqCst) {
        let mr = nic.register(&memory.map, Access::READ_WRITE);
        let bytes = pattern(fastrand::u64(..), LENGTH);
        let wrote = mr.and_then(|mr| nic.write(mr.remote(0), &bytes)).is_ok();
        counts[usize::from(wrote)].fetch_add(1, SeqCst);
    }
    Ok(())
}

#[guest_test(both_routes)]
fn reflash_routine() -> Result<()> {
    let (_names, _admission, nic, bdf) = (Names, Admission, Nic::open()?, SPARE.bdf);
    let text = format!("version = 1\n[[region]]\nname = 'card'\nbar = '{bdf}:2:0:{LENGTH}'\n");
    write_text(FILE, &text)?;
    cli::text(&format!("apply {FILE}"))?;
    let node = BindMount::of("card")?;
    let old = node.open()?;
    let old_mr = old
        .map()?
        .register(&nic.domain, peermem::Access::READ_WRITE)?;
    let bystander = Memory::new(Kind::Bar, PAGE)?;

    let stopped = Child::spawn(|parent| {
        let (nic, memory) = (Nic::open()?, Memory::on(Kind::Sysfs, SPARE, 0, LENGTH)?);
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        nic.assert_reaches(mr.remote(0), &memory)?;
        parent.notify()?;
        parent.wait()?;
        nic.assert_dead(mr.remote(0));
        Ok(())
    })?;
    stopped.channel.wait()?;
    kill(stopped.pid, Signal::SIGSTOP)?;

    let (counts, stop) = ([0, 0].map(AtomicUsize::new), AtomicBool::new(false));
    let [failures, successes] = &counts;
    let more = |count: &AtomicUsize| {
        let goal = count.load(SeqCst) + 5;
        wait_until("the holder has tried again", || {
            Ok(count.load(SeqCst) >= goal)
        })
    };
    let firmware = pattern(1, LENGTH);
    let routine = || -> Result<()> {
        more(successes)?;
        let report = cli::text(&format!("revoke --device {bdf}"))?;
        host::write(SPARE, 0, &firmware)?;
        assert_says(report, &["revoked card", "adopted-bar", "peermem admit"]);
        more(failures)?;
        nic.assert_dead(remote(&old_mr));
        drop(pci::Removal::new(SPARE)?);
        more(failures)
    };
    thread::scope(|scope| {
        let holder =
            scope.spawn(|| insist(&Memory::on(Kind::Sysfs, SPARE, 0, LENGTH)?, &counts, &stop));
        let outcome = routine();
        stop.store(true, SeqCst);
        holder.join().expect("the holder panicked").and(outcome)
    })?;
    kill(stopped.pid, Signal::SIGCONT)?;
    stopped.channel.notify()?;
    stopped.join()?;
    assert_bytes(&host::read(SPARE, 0, LENGTH)?, &firmware);
    assert_live(bystander.region())?;

    // The device that the rescan made is withheld too.
    let memory = Memory::on(Kind::Sysfs, SPARE, 0, LENGTH)?;
    assert_eq!(
        nic.refusal(&memory.map, Access::READ_WRITE)?.cause,
        Cause::DeviceWithheld
    );
    refused(
        memory.map.adopt(0, PAGE),
        Errno::EHOSTDOWN,
        Cause::DeviceWithheld,
    );
    refused(
        memory.map.export(0, PAGE),
        Errno::EHOSTDOWN,
        Cause::DeviceWithheld,
    );
    cli::fails(
        &format!("apply --replace {FILE}"),
        &["withheld", "peermem admit"],
    )?;
    assert_says(cli::text("doctor")?, &[&format!("{bdf} is withheld")]);
    assert_says(cli::text("devices")?, &["withheld"]);

    assert_has(
        &cli::json(&format!("admit {bdf}"))?,
        json!({"was_withheld": true}),
    );
    assert_says(cli::text(&format!("apply --replace {FILE}"))?, &["renewed"]);
    let mr = node
        .open()?
        .map()?
        .register(&nic.domain, peermem::Access::READ_WRITE)?;
    nic.assert_reaches(remote(&mr), &memory)?;
    nic.assert_dead(remote(&old_mr));
    assert_revoked(&old, Reason::DeviceWithheld)
}

#[guest_test(without_peer_rxe)]
fn withholding_needs_an_administrator_and_a_device() -> Result<()> {
    let (_admission, device) = (Admission, pci::bar(SPARE).device);
    without_capability(CAP_SYS_ADMIN, || {
        let control = Control::open()?;
        refused(
            control.revoke_device(device),
            Errno::EPERM,
            Cause::NoCapability,
        );
        refused(
            control.admit_device(device),
            Errno::EPERM,
            Cause::NoCapability,
        );
        Ok(())
    })?;
    cli::fails("revoke --device 7f:1f.7", &["7f:1f.7"])?;
    cli::fails("admit 7f:1f.7", &["no device"])?;
    assert_says(
        cli::text(&format!("admit {device}"))?,
        &["was not withheld"],
    );
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn apply_names_every_obstacle_and_replace_mends_them() -> Result<()> {
    let _names = Names;
    let write = |size: &str| {
        let sizes = [("kept", "64K"), ("dead", "64K"), ("grown", size)];
        let entries =
            sizes.map(|(name, size)| format!("[[region]]\nname = '{name}'\nhost = '{size}'\n"));
        write_text(FILE, &format!("version = 1\n{}", entries.concat()))
    };
    write("64K")?;
    cli::text(&format!("apply {FILE}"))?;
    let (kept, grown) = (Region::open("kept")?, Region::open("grown")?);
    cli::text("revoke dead")?;
    let node = BindMount::of("dead")?;

    // A successor that cannot be made costs nothing.
    write("1024G")?;
    cli::fails(
        &format!("apply --replace {FILE}"),
        &["no region was created"],
    )?;
    assert_live(&grown)?;

    write("128K")?;
    let obstacles = [
        "\"dead\" was revoked because",
        "\"grown\" differs",
        "--replace",
    ];
    cli::fails(&format!("apply {FILE}"), &obstacles)?;
    let report = cli::json(&format!("apply --replace {FILE}"))?;
    for (key, name) in [
        ("unchanged", "kept"),
        ("renewed", "dead"),
        ("replaced", "grown"),
    ] {
        assert_eq!(report[key][0]["name"], name);
    }
    assert_live(&kept)?;
    assert_live(&*node.open()?)?;
    assert_revoked(&grown, Reason::Unpublished)?;
    assert_eq!(Region::open("grown")?.length(), 128 * KIB as u64);

    cli::fails("remove kept unknown", &["\"unknown\""])?;
    let pinned = Memory::create(Kind::Host, PAGE, Options::default())?;
    pinned.publish("held", Default::default())?;
    let _dmabuf = pinned.export_pinned()?;
    let other = "[[region]]\nname = 'held'\nhost = '128K'\n";
    write("64K")?;
    write_text(FILE, &format!("{}\n{other}", read_text(FILE)?))?;
    cli::fails(
        &format!("apply --replace {FILE}"),
        &["nothing was changed", "--force held"],
    )?;
    assert_eq!(Region::open("grown")?.length(), 128 * KIB as u64);
    cli::fails("remove dead held kept kept", &["\"held\"", "--force"])?;
    assert_eq!(names()?.len(), 2);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn renew_keeps_the_node_and_the_description() -> Result<()> {
    let _names = Names;
    cli::text("create cam --host 64K --allow-pin --owner member --mode 0640")?;
    let (node, fresh) = (
        BindMount::of("cam")?,
        Memory::create(Kind::Host, PAGE, Options::default())?,
    );
    let old = node.open()?;
    old.write_at(0, &[1])?;
    cli::fails("renew cam", &["is live", "peermem revoke cam"])?;
    refused(fresh.renew("cam", false), Errno::EEXIST, Cause::NameTaken);
    refused(fresh.renew("other", false), Errno::ENOENT, Cause::NotFound);

    cli::text("revoke cam")?;
    assert_says(
        cli::text("renew cam")?,
        &["renewed", "64 KiB", "member:root 0640"],
    );
    let (new, mut byte) = (node.open()?, [1]);
    new.read_at(0, &mut byte)?;
    assert_eq!((byte, new.rights()), ([0], old.rights()));
    assert_eq!(old.info()?.name, None);
    assert_revoked(&old, Reason::Requested)
}

#[guest_test(without_peer_rxe)]
fn renew_takes_the_device_again_and_create_warns_of_an_overlap() -> Result<()> {
    let (_names, bdf) = (Names, SPARE.bdf);
    cli::text(&format!(
        "create card --bar {bdf}:2:128K:128K --take-device"
    ))?;
    drop(pci::Removal::new(SPARE)?);
    cli::text("renew card")?;
    let info = Region::open("card")?.info()?;
    assert_eq!(
        (info.start, info.device_mode),
        (128 * KIB as u64, DeviceMode::Owned)
    );

    for (name, offset, overlaps) in [("beside", "256K", false), ("inside", "192K", true)] {
        let range = format!("{bdf}:2:{offset}:64K");
        let output = Background::start(&["peermem", "create", name, "--bar", &range])?.finish()?;
        assert_eq!(output.contains("overlaps card"), overlaps, "{output}");
    }
    cli::text("remove card beside inside")?;
    cli::text(&format!("give-back {bdf}")).map(drop)
}
