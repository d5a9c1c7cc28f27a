// SPDX-License-Identifier: MIT OR Apache-2.0

//! Until a card is known to have stopped, its old addresses lead to nobody else's memory.

use super::{
    BYTES, Card, address, can_cut, detach_as_another, held_back, host_region, is_bus_master,
};
use crate::support::cli::{self, Names, assert_says};
use crate::support::pci::{Binding, Withheld};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::*;
use peermem::{Cause, Control, Hold, Region};
use peermem_harness::device::{EDU, NVME};
use peermem_harness::guest_test;

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn dead_programs_card_writes_into_nobodys_memory() -> Result<()> {
    let (card, control, source) = (Card::take(EDU)?, Control::open()?, host_region(PAGE)?);
    source.write_at(0, &pattern(1, BYTES))?;
    // This attachment keeps Bus Master on.
    let from = card.attach(&source)?.runs[0].address;
    let program = Child::spawn(|parent| {
        let region = host_region(PAGE)?;
        parent.send(region.id())?;
        parent.send(card.attach(&region)?.runs[0].address)?;
        parent.notify_and_hang()
    })?;
    let (id, stale): (u64, u64) = (program.channel.receive()?, program.channel.receive()?);
    program.kill()?;

    control.detach(id, card.address)?;
    assert_eq!(held_back(EDU)?, PAGE);
    let kept = if can_cut() { PAGE } else { 2 * PAGE };
    wait_until("only what pins is kept", || Ok(ram_bytes()? == kept))?;
    let mut heirs = Vec::new();
    for _ in 0..64 {
        let heir = host_region(PAGE)?;
        assert_ne!(card.attach(&heir)?.runs[0].address, stale);
        heirs.push(heir);
    }
    card.copy(from, stale)?;
    for heir in &heirs {
        assert_bytes(&heir.map()?.to_vec(0, BYTES)?, &[0; BYTES]);
    }

    control.detach_stopped(None, card.address)?;
    assert_eq!((held_back(EDU)?, source.info()?.cards), (0, 1));
    wait_until("the memory is free", || Ok(ram_bytes()? == 65 * PAGE))
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn word_reset_or_unbind_frees_them() -> Result<()> {
    let (control, card) = (Control::open()?, address(NVME));
    type Ending<'a> = &'a dyn Fn(&Region) -> Result<()>;
    let endings: [(_, Ending); 4] = [
        ("--stopped", &|_| Ok(control.detach_stopped(None, card)?)),
        ("--stopped with the region", &|it| {
            Ok(control.detach_stopped(Some(it.id()), card)?)
        }),
        ("a reset", &|_| pci::write(NVME, "reset", "1")),
        ("an unbind", &|_| pci::unbind(NVME)),
    ];
    for (name, end) in endings {
        println!("{name}");
        let (_binding, region) = (Binding::new(NVME, "peermem")?, host_region(2 * PAGE)?);
        region.attach(card, Some(64))?;
        detach_as_another(&region, NVME)?;
        let info = region.info()?;
        assert_eq!(
            (info.cards, info.held_back, held_back(NVME)?),
            (0, 1, 2 * PAGE)
        );
        assert_eq!(info.pinning_cards, u32::from(!can_cut()));
        assert_eq!(control.holders(region.id())?[0].hold, Hold::HeldBack);
        assert!(!is_bus_master(NVME)?);
        refused(region.detach(card), ENOENT, Cause::NotAttached);
        if !can_cut() {
            refused(region.revoke(), EBUSY, Cause::CardAttached);
        }

        end(&region)?;
        assert_eq!((region.info()?.held_back, held_back(NVME)?), (0, 0));
        region.revoke()?;
    }
    Ok(())
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn whoever_can_stop_the_card_holds_nothing_back() -> Result<()> {
    let (card, region) = (Card::take(EDU)?, host_region(PAGE)?);
    let assert_free = || {
        let info = region.info()?;
        assert_eq!((info.cards, info.pinning_cards, held_back(EDU)?), (0, 0, 0));
        anyhow::Ok(())
    };
    card.attach(&region)?;
    region.detach(card.address)?;
    assert_free()?;

    // Attaching again only asks for the addresses.
    card.attach(&region)?;
    in_child(|| Ok(card.attach(&region).map(drop)?))?;
    region.detach(card.address)?;
    assert_free()?;

    card.attach(&region)?;
    in_child(|| Ok(Control::open()?.detach_stopped(Some(region.id()), card.address)?))?;
    assert_free()
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn withheld_card_does_no_dma() -> Result<()> {
    let (card, memory) = (Card::take(EDU)?, Memory::new(Kind::Host, PAGE)?);
    let (region, other) = (memory.region(), host_region(PAGE)?);
    let start = card.attach(region)?.runs[0].address;
    memory.fill(1)?;
    card.engine.fetch(start, BYTES)?;
    let canary = memory.fill(2)?;

    let withheld = Withheld::new(EDU)?;
    assert!(!is_bus_master(EDU)?);
    assert_eq!((region.info()?.cards, held_back(EDU)?), (0, PAGE));
    for region in [region, &other] {
        refused(card.attach(region), EHOSTDOWN, Cause::DeviceWithheld);
    }
    assert!(!is_bus_master(EDU)?);

    // Admitting it starts nothing.
    drop(withheld);
    let engine = super::engine::Edu::new(&Control::open()?, card.address)?;
    engine.store(0..BYTES, start)?;
    assert_bytes(&memory.contents()?, &canary);
    engine.store(0..BYTES, card.attach(region)?.runs[0].address)?;
    assert_bytes(&memory.read(0, BYTES)?, &pattern(1, PAGE)[..BYTES]);
    Ok(())
}

#[guest_test(kernels = [Distro], machines = [Standard, IommuOff])]
fn show_and_doctor_name_them() -> Result<()> {
    let (_names, card, bdf) = (Names, Card::take(EDU)?, EDU.bdf);
    cli::text("create ring --host 64K")?;
    card.attach(&Region::open("ring")?)?;
    assert_eq!(
        cli::json(&format!("detach ring {bdf}"))?["held_back"],
        64 * KIB
    );

    let remedy = format!("peermem detach --stopped {bdf}");
    assert_says(
        cli::text("doctor")?,
        &["64 KiB of addresses are held back", &remedy],
    );
    let fate = if can_cut() { "cut off" } else { "pins it" };
    assert_says(cli::text("show ring")?, &["held-back", bdf, fate]);
    cli::text(&remedy["peermem ".len()..])?;
    assert!(!cli::text("doctor")?.contains("held back"));
    assert!(!cli::text("show ring")?.contains("held-back"));
    cli::fails(
        &format!("detach --stopped {bdf}"),
        &["nothing is held back"],
    )?;
    cli::fails(&format!("detach {bdf}"), &["--stopped"])
}

#[guest_test(without_peer_rxe)]
fn only_the_privileged_vouch_for_a_card() -> Result<()> {
    let (card, control, region) = (Card::take(EDU)?, Control::open()?, host_region(PAGE)?);
    card.attach(&region)?;
    detach_as_another(&region, EDU)?;
    without_capability(CAP_SYS_RAWIO, || {
        refused(
            control.detach_stopped(None, card.address),
            EPERM,
            Cause::NoCapability,
        );
        Ok(())
    })?;
    let (nobody, nowhere) = (Some(u64::MAX), "7f:1f.7".parse()?);
    refused(
        control.detach_stopped(nobody, card.address),
        ENOENT,
        Cause::NotAttached,
    );
    refused(
        control.detach_stopped(None, nowhere),
        ENODEV,
        Cause::NoDevice,
    );
    assert_eq!(held_back(EDU)?, PAGE);
    Ok(())
}
