// SPDX-License-Identifier: MIT OR Apache-2.0

//! Cards in region files, and what the units do: `apply --keep-going` and `apply --recover`.

use super::{FILE, assert_has, names};
use crate::cards::engine::Edu;
use crate::support::cli::{self, Names, assert_says};
use crate::support::pci::{Removal, Withheld};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::*;
use nix::fcntl::{Flock, FlockArg};
use peermem::{Access, Cause, Control, Log, PciAddress, Region, Rights, State};
use peermem_harness::device::{Device, EDU, HOTPLUG, SPARE, SWITCH_EDU};
use peermem_harness::{guest_test, host};
use serde_json::json;
use std::fs;
use std::time::Duration;

/// A ring that a card fills, and that card's registers.
struct Facility(Device, Names);

impl Facility {
    fn describe(device: Device, more: &str) -> Result<Self> {
        let bdf = device.bdf;
        let file = format!(
            "version = 1\n\
             [[region]]\nname = 'registers'\nbar = '{bdf}:0'\ntake-device = true\n\
             [[region]]\nname = 'ring'\nhost = '64K'\ncard = '{bdf}'\ntake-device = true\n{more}"
        );
        fs::write(FILE, file)?;
        Ok(Self(device, Names))
    }

    fn boot(device: Device) -> Result<Self> {
        let this = Self::describe(device, "")?;
        cli::text(&format!("apply --keep-going {FILE}")).map(|_| this)
    }

    fn card(&self) -> PciAddress {
        pci::bar(self.0).device
    }

    /// Has the card copy within the ring, at the addresses that an ordinary user is told.
    fn assert_works(&self) -> Result<()> {
        let (ring, bytes) = (Region::open("ring")?, pattern(fastrand::u64(..), 64));
        assert!(Region::open("registers")?.is_live());
        let member = Child::spawn(|root| {
            log_in(MEMBER)?;
            let ring = Region::open_when_live("ring", Rights::READ, Some(Duration::ZERO))?;
            root.send(ring.attach(self.card(), None)?.runs[0].address)
        })?;
        let start = member.channel.receive()?;
        member.join()?;
        ring.write_at(0, &bytes)?;
        let engine = Edu::new(&Control::open()?, self.card())?;
        engine.fetch(start, 64)?;
        engine.store(0..64, start + 64)?;
        assert_bytes(&ring.map()?.to_vec(64, 64)?, &bytes);
        Ok(())
    }
}

impl Drop for Facility {
    fn drop(&mut self) {
        let _ = peermem::give_back(self.card());
        let _ = fs::remove_file("/run/peermem/pending");
    }
}

fn recover() -> Result<String> {
    cli::text(&format!("apply --recover {FILE}"))
}

#[guest_test(kernels = [Distro], machines = [Standard, IommuOff], without_peer_rxe)]
fn file_attaches_a_card_or_makes_nothing() -> Result<()> {
    let narrow = format!(
        "[[region]]\nname = 'x'\nhost = '1M'\ncard = '{}'\naddress-bits = 12\n",
        EDU.bdf
    );
    let facility = Facility::describe(EDU, &narrow)?;
    cli::fails(
        &format!("apply {FILE}"),
        &["no region was created", "\"x\""],
    )?;
    assert!(Control::open()?.regions()?.is_empty() && pci::driver(EDU).is_none());
    drop(facility);

    let facility = Facility::describe(EDU, "")?;
    assert_says(
        cli::text(&format!("apply --check {FILE}"))?,
        &["--card=0000:00:06.0"],
    );
    assert_says(cli::text(&format!("apply {FILE}"))?, &["for the card"]);
    facility.assert_works()?;
    assert_says(cli::text(&format!("apply {FILE}"))?, &["ring is unchanged"]);
    cli::text(&format!("detach ring {} --stopped", EDU.bdf))?;
    as_user(MEMBER, || {
        refused(
            Region::open("ring")?.attach(facility.card(), None),
            EPERM,
            Cause::NoCapability,
        );
        Ok(())
    })?;
    assert_has(
        &cli::json(&format!("apply {FILE}"))?["attached"][0],
        json!({ "name": "ring", "cards": 1 }),
    );
    facility.assert_works()
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn check_refuses_what_apply_would() -> Result<()> {
    let bar = format!("bar = '{}:2", SPARE.bdf);
    for (keys, phrase) in [
        ("host = 100", "page size"),
        ("cma = 0", "zero"),
        ("cma = '1M'\nalign = 12288", "power of two"),
        (
            "host = '1M'\ncard = '7f:1f.7'\ntake-device = true",
            "no such",
        ),
        ("host = '1M'\nnuma-node = '7f:1f.7'", "no such"),
        (&format!("{bar}:100:64K'"), "page size"),
        (&format!("{bar}:16M:64K'"), "the BAR holds"),
        ("bar = '7f:1f.7:2'", "no such"),
        ("bar = '02:00.0:3'", "MSI-X"),
    ] {
        println!("{keys}");
        fs::write(
            FILE,
            format!("version = 1\n[[region]]\nname = 'odd'\n{keys}"),
        )?;
        for option in ["--check ", ""] {
            cli::fails(&format!("apply {option}{FILE}"), &["\"odd\"", phrase])?;
        }
    }
    assert!(Control::open()?.regions()?.is_empty());
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn absent_card_stops_no_other_region_and_is_served_when_it_comes() -> Result<()> {
    let facility = Facility::describe(SWITCH_EDU, "[[region]]\nname = 'last'\nhost = '64K'")?;
    let removal = Removal::new(SWITCH_EDU)?;
    let waiter = Pending::start(|| Region::open_when_live("ring", Rights::READ, None))?;
    cli::fails(
        &format!("apply --keep-going {FILE}"),
        &["\"ring\"", "\"registers\"", "no such"],
    )?;
    assert_eq!(names()?, ["last"]);
    assert_eq!(cli::json("doctor")?["healthy"], true);
    assert_eq!(cli::json("doctor --strict=card")?["healthy"], true);
    let report = cli::json("doctor --strict=card,revoke")?;
    assert_eq!(report["healthy"], false);
    assert_says(report, &["still lacks registers, ring"]);
    cli::fails("doctor --strict=rvoke", &["revoke"])?;
    waiter.wait_until_in("poll")?;

    drop(removal);
    assert_says(
        recover()?,
        &["created /dev/peermem-ring", "last is unchanged"],
    );
    assert_eq!(waiter.join()??.info()?.cards, 1);
    assert_eq!(cli::json("doctor --strict=card,revoke")?["healthy"], true);
    facility.assert_works()
}

#[guest_test(kernels = [Distro], machines = [Standard, IommuOff], seconds = 300)]
fn each_event_is_announced_and_recovered_from() -> Result<()> {
    let (facility, nic, uevents) = (
        Facility::boot(SWITCH_EDU)?,
        Nic::open()?,
        Uevents::listen()?,
    );
    let events: [(&dyn Fn() -> Result<()>, _, _); 4] = [
        (&|| pci::write(SWITCH_EDU, "reset", "1"), 6, None),
        (&|| Removal::new(SWITCH_EDU).map(drop), 4, None),
        (
            &|| Withheld::new(SWITCH_EDU).map(drop),
            12,
            Some("admitted::0"),
        ),
        (&sleep_and_wake, 15, Some("awake::0")),
    ];
    for (event, reason, last) in events {
        println!("reason {reason}");
        let mr = Region::open("registers")?
            .map()?
            .register(&nic.domain, Access::READ_WRITE)?;
        event()?;
        let mut expected = vec![
            format!("revoked:registers:{reason}"),
            format!("lost-card:ring:{reason}"),
        ];
        expected.extend(last.map(String::from));
        assert_eq!(uevents.take_ours()?, expected);
        assert_eq!(cli::json("doctor --strict")?["healthy"], false);
        as_user(MEMBER, || {
            refused(
                Region::open("ring")?.attach(facility.card(), None),
                EHOSTDOWN,
                Cause::CardLost,
            );
            let late = Region::open_when_live("ring", Rights::READ, Some(Duration::ZERO));
            assert_says(late.unwrap_err(), &["time is up", "lost its card"]);
            Ok(())
        })?;
        let waiter = Pending::start(|| Region::open_when_live("registers", Rights::READ, None))?;
        waiter.wait_until_in("poll")?;

        recover()?;
        assert!(waiter.join()??.is_live());
        assert_eq!(
            uevents.take_ours()?,
            ["attached:ring:0", "renewed:registers:0"]
        );
        facility.assert_works()?;
        nic.assert_dead(remote(&mr));
    }
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn recovery_from_a_pcie_error_is_announced() -> Result<()> {
    let (_binding, uevents) = (pci::Binding::new(HOTPLUG, "peermem")?, Uevents::listen()?);
    let line = format!("pcie_aer_inject_error {} MALF_TLP", HOTPLUG.bus);
    host::qmp("human-monitor-command", json!({ "command-line": line }))?;
    wait_until("it is announced", || {
        Ok(uevents.take_ours()? == ["recovered::0"])
    })
}

#[guest_test(kernels = [Distro], without_peer_rxe, seconds = 300)]
fn only_a_reload_undoes_what_an_administrator_did() -> Result<()> {
    let (facility, bdf) = (Facility::boot(SWITCH_EDU)?, SWITCH_EDU.bdf);
    let state = || anyhow::Ok(format!("{:?}", Control::open()?.regions()?));
    for script in [
        "peermem revoke registers".into(),
        "peermem remove registers".into(),
        format!("peermem detach ring {bdf} --stopped"),
        format!(
            "echo 1 >/sys/bus/pci/devices/{bdf}/reset; peermem attach ring {bdf}; peermem revoke registers"
        ),
        "peermem revoke --force ring".into(),
    ] {
        println!("{script}");
        run(&["sh", "-ec", &script])?;
        let before = state()?;
        recover()?;
        assert_eq!(state()?, before);
        cli::text(&format!("apply --keep-going {FILE}"))?;
        facility.assert_works()?;
    }

    let withheld = Withheld::new(SWITCH_EDU)?;
    cli::fails(&format!("apply --recover {FILE}"), &["peermem admit"])?;
    drop(withheld);
    pci::unbind(SWITCH_EDU)?;
    let _other = pci::Binding::new(SWITCH_EDU, "pci-stub")?;
    cli::fails(
        &format!("apply --recover {FILE}"),
        &["set aside for pci-stub"],
    )
}

/// The test plays a recovery that has looked, and renews the region after the revoke.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn revoke_overtakes_a_recovery() -> Result<()> {
    let _facility = Facility::boot(SWITCH_EDU)?;
    pci::write(SWITCH_EDU, "reset", "1")?;
    let lock = fs::File::open("/run/peermem/lock")?;
    let lock = Flock::lock(lock, FlockArg::LockExclusive).map_err(|it| it.1)?;
    let revoker = cli::Background::start(&["peermem", "revoke", "registers"])?;
    let old = Region::open("registers")?;
    wait_until("it has asked", || Ok(old.info()?.revoke_requested))?;
    cli::text("renew registers")?;
    drop(lock);
    revoker.finish()?;
    let new = Region::open("registers")?;
    assert!(new.id() != old.id() && !new.is_live());
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn card_that_cannot_be_reset_is_not_attached_unattended() -> Result<()> {
    let facility = Facility::boot(EDU)?;
    drop(Removal::new(EDU)?);
    cli::fails(
        &format!("apply --recover {FILE}"),
        &["\"ring\"", "cannot be reset"],
    )?;
    assert_eq!(Region::open("ring")?.info()?.cards, 0);
    cli::text(&format!("apply --keep-going {FILE}"))?;
    facility.assert_works()
}

#[guest_test(kernels = [Distro], machines = [Standard, IommuOff], without_peer_rxe)]
fn stale_engine_does_not_reach_a_renewed_ring() -> Result<()> {
    let facility = Facility::boot(EDU)?;
    facility.assert_works()?;
    let old = Region::open("ring")?;
    let run = old.attach(facility.card(), None)?.runs[0];
    cli::text("revoke --force ring")?;
    cli::text(&format!("apply --keep-going {FILE}"))?;
    assert_eq!((old.info()?.cards, old.info()?.held_back), (0, 1));
    Edu::new(&Control::open()?, facility.card())?.store(0..64, run.address)?;
    assert_bytes(
        &Region::open("ring")?.map()?.to_vec(0, 64 * KIB)?,
        &[0; 64 * KIB],
    );
    cli::text(&format!("detach --stopped {}", EDU.bdf))?;
    assert_eq!(old.status().state, State::Revoked);
    facility.assert_works()
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn event_names_who_revoked() -> Result<()> {
    let (_names, control) = (Names, Control::open()?);
    Memory::create(Kind::Host, PAGE, Default::default())?.publish("cam", Default::default())?;
    let before = control.module()?.total_revocations;
    cli::text("revoke cam")?;
    let event = control
        .next_event(Log::Revocations, before)?
        .expect("it is logged");
    assert_eq!(event.process.pid as u32, std::process::id());
    assert_eq!(event.revoker.expect("it has one").comm, "peermem");
    let mut watcher = cli::Background::start(&["peermem", "watch", "--count=1"])?;
    watcher.line()?;
    cli::text("renew cam")?;
    cli::text("remove cam")?;
    assert_says(watcher.finish()?, &["(by peermem["]);
    Ok(())
}
