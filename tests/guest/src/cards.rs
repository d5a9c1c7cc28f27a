// SPDX-License-Identifier: MIT OR Apache-2.0

//! Regions that are attached to a card, which then does real DMA to them.

mod addresses;
mod endings;
pub mod engine;
mod held_back;
mod interrupts;
mod losses;
mod refusals;
mod resets;

use crate::edu::Driver;
use crate::support::cli::{self, Names, assert_says};
use crate::support::pci::Binding;
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno;
use peermem::{
    Attachment, Cause, Control, Options, PciAddress, Reason, Region, Revocation, Rights,
};
use peermem_harness::device::{Device, EDU, EDU_NARROW, Model};
use peermem_harness::{Means, Profile, guest_test, has, profile};
use std::os::unix::fs::FileExt;

const BYTES: usize = 3000;
const COMMAND: u64 = 4;
const BUS_MASTER: u8 = 4;

/// An `edu` that peermem has taken, driven through a region of its registers.
pub struct Card {
    engine: engine::Edu,
    pub address: PciAddress,
    bits: u32,
    _binding: Binding,
}

impl Card {
    pub fn take(device: Device) -> Result<Self> {
        let (_binding, address) = (Binding::new(device, "peermem")?, address(device));
        let Model::Edu(bits) = device.model else {
            panic!("{} is not an edu device", device.id);
        };
        // An earlier driver may have left it on.
        pci::open(device, "config")?.write_all_at(&[command(device)? & !BUS_MASTER], COMMAND)?;
        let engine = engine::Edu::new(&Control::open()?, address)?;
        Ok(Self {
            engine,
            address,
            bits,
            _binding,
        })
    }

    pub fn attach(&self, region: &Region) -> peermem::Result<Attachment> {
        region.attach(self.address, Some(self.bits))
    }

    pub fn copy(&self, from: u64, to: u64) -> Result<()> {
        self.engine.fetch(from, BYTES)?;
        self.engine.store(0..BYTES, to)
    }

    /// Has the card copy from the first page of the region to the last.
    pub fn assert_reaches(&self, region: &Region, attachment: &Attachment) -> Result<()> {
        let (bytes, last) = (
            pattern(fastrand::u64(..), BYTES),
            region.length() - PAGE as u64,
        );
        region.write_at(1, &bytes)?;
        self.copy(bus_address(attachment, 1)?, bus_address(attachment, last)?)?;
        let mut found = vec![0; BYTES];
        region.read_at(last, &mut found)?;
        assert_bytes(&found, &bytes);
        Ok(())
    }
}

fn address(device: Device) -> PciAddress {
    pci::bar(device).device
}

fn bus_address(attachment: &Attachment, offset: u64) -> Result<u64> {
    let found = attachment.address_of(offset);
    found.context("the runs are shorter than the region")
}

fn command(device: Device) -> Result<u8> {
    let mut command = [0];
    pci::open(device, "config")?.read_exact_at(&mut command, COMMAND)?;
    Ok(command[0])
}

fn is_bus_master(device: Device) -> Result<bool> {
    Ok(command(device)? & BUS_MASTER != 0)
}

fn can_cut() -> bool {
    has(Means::IovaRun) && matches!(profile(), Profile::Standard | Profile::IommuLazy)
}

/// The bytes of addresses that are held back for a card.
fn held_back(device: Device) -> Result<usize> {
    let all = Control::open()?.restricted()?;
    let found = all.iter().find(|it| it.device == address(device));
    Ok(found.map_or(0, |it| it.held_back as usize))
}

/// As a process that did not attach the card, and so cannot have stopped it.
fn detach_as_another(region: &Region, device: Device) -> Result<()> {
    in_child(|| Ok(region.detach(address(device))?))
}

fn host_region(length: usize) -> Result<Region> {
    Memory::create(Kind::Host, length, Options::default())
}

#[guest_test(machines = [Standard, IommuOff, IommuPassthrough], without_peer_rxe)]
fn card_reaches_ram() -> Result<()> {
    let card = Card::take(EDU)?;
    for kind in Kind::available([Kind::Cma, Kind::Host]) {
        let region = Memory::create(kind, 4 * MIB + 3 * PAGE, Options::default())?;
        assert!(!is_bus_master(EDU)?);
        let (attachment, info) = (card.attach(&region)?, region.info()?);
        assert_eq!(
            (attachment.pins, info.cards, info.pinning_cards),
            (!can_cut(), 1, (!can_cut()).into())
        );
        assert_eq!(
            attachment.runs.len() as u32,
            if can_cut() { 1 } else { info.extents }
        );
        assert_eq!(
            attachment.runs.iter().map(|run| run.length).sum::<u64>(),
            info.length
        );
        assert_eq!(
            Some(attachment.runs[0].address) == info.physical,
            profile() != Profile::Standard
        );
        assert_eq!(card.attach(&region)?, attachment);
        card.assert_reaches(&region, &attachment)?;
        region.detach(card.address)?;
        region.revoke()?;
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn narrow_card_reaches_high_ram_through_the_iommu() -> Result<()> {
    let (card, mut region, mut low) = (Card::take(EDU_NARROW)?, host_region(MIB)?, Vec::new());
    while region.info()?.physical < Some(1 << 28) {
        low.push(std::mem::replace(&mut region, host_region(MIB)?));
    }
    let attachment = card.attach(&region)?;
    assert!(
        attachment
            .runs
            .iter()
            .all(|run| run.address + run.length <= 1 << 28)
    );
    card.assert_reaches(&region, &attachment)
}

#[guest_test(needs = [IovaRun], machines = [Standard, IommuLazy], without_peer_rxe)]
fn revoke_cuts_the_card_off_and_keeps_its_addresses() -> Result<()> {
    let (card, source) = (Card::take(EDU)?, host_region(PAGE)?);
    let (memory, bytes) = (Memory::new(Kind::Bar, 2 * PAGE)?, pattern(1, BYTES));
    let from = card.attach(&source)?.runs[0].address;
    let run = card.attach(memory.region())?.runs[0];
    source.write_at(0, &bytes)?;
    card.copy(from, run.address)?;
    assert_bytes(&memory.read(0, BYTES)?, &bytes);

    memory.region().revoke()?;
    assert_revoked(memory.region(), Reason::Requested)?;
    refused(
        card.attach(memory.region()),
        Errno::EKEYREVOKED,
        Cause::Revoked,
    );
    let canary = memory.fill(2)?;
    let attach_another = || {
        let region = host_region(2 * PAGE)?;
        anyhow::Ok((card.attach(&region)?.runs[0], region))
    };
    let others = (0..20)
        .map(|_| attach_another())
        .collect::<Result<Vec<_>>>()?;
    assert!(others.iter().all(|(other, _)| *other != run));
    card.copy(from, run.address)?;
    assert_bytes(&memory.contents()?, &canary);
    for (_, region) in &others {
        assert_bytes(&region.map()?.to_vec(0, BYTES)?, &[0; BYTES]);
    }

    memory.region().detach(card.address)?;
    let later = (0..20)
        .map(|_| attach_another())
        .collect::<Result<Vec<_>>>()?;
    assert!(
        later.iter().any(|(other, _)| *other == run),
        "the addresses were never given back"
    );
    Ok(())
}

#[guest_test(machines = [IommuOff], without_peer_rxe)]
fn card_pins_ram_without_an_iommu() -> Result<()> {
    let (card, memory) = (Card::take(EDU)?, Memory::new(Kind::Host, 2 * PAGE)?);
    let (region, bytes) = (memory.region(), memory.fill(1)?);
    let attachment = card.attach(region)?;
    let refusal = refused(region.revoke(), Errno::EBUSY, Cause::CardAttached);
    assert_says(refusal, &["attached: 1", "peermem detach"]);
    assert_live(region)?;

    assert_eq!(
        region.force_revoke()?,
        Revocation::Pinned {
            dmabufs: 0,
            mappings: 1
        }
    );
    assert_revoking(region, Reason::Requested)?;
    memory.map.assert_raises_sigbus();
    assert_eq!(ram_bytes()?, 2 * PAGE);
    assert_says(cli::text("list")?, &["not revoked yet", "cards: 1"]);
    let copy = host_region(PAGE)?;
    card.copy(
        attachment.runs[0].address,
        card.attach(&copy)?.runs[0].address,
    )?;
    assert_bytes(&copy.map()?.to_vec(0, BYTES)?, &bytes[..BYTES]);

    region.detach(card.address)?;
    assert_revoked(region, Reason::Requested)?;
    assert_eq!(ram_bytes()?, PAGE);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn iommu_keeps_a_readers_card_from_writing() -> Result<()> {
    let (card, memory) = (Card::take(EDU)?, Memory::new(Kind::Host, PAGE)?);
    let (bytes, copy) = (memory.fill(1)?, host_region(PAGE)?);
    let start = card.attach(&memory.region().lend(Rights::READ)?)?.runs[0].address;
    refused(
        card.attach(memory.region()),
        Errno::EEXIST,
        Cause::AlreadyAttached,
    );
    card.copy(start, card.attach(&copy)?.runs[0].address)?;
    assert_bytes(&copy.map()?.to_vec(0, BYTES)?, &bytes[..BYTES]);
    card.copy(start, start + 1)?;
    assert_bytes(&memory.contents()?, &bytes);
    Ok(())
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn card_keeps_its_own_driver() -> Result<()> {
    let (driver, memory) = (Driver::load()?, Memory::new(Kind::Host, PAGE)?);
    // The driver sets its mask for a registration.
    drop(driver.edu().import(
        crate::edu::Importer::Dynamic,
        memory.region().export()?,
        0,
        PAGE,
    )?);
    let start = memory.region().attach(address(EDU), None)?.runs[0].address;
    driver.edu().poke(start + 8)?;
    assert_bytes(&memory.read(8, 8)?, &(start + 8).to_le_bytes());
    memory.region().detach(address(EDU))?;
    assert!(is_bus_master(EDU)?);

    // peermem does not inherit that mask.
    drop(driver);
    let _card = Card::take(EDU)?;
    if profile() == Profile::Standard {
        assert!(memory.region().attach(address(EDU), None)?.runs[0].address < 1 << 32);
    }
    Ok(())
}

#[guest_test(kernels = [Distro], machines = [Standard, IommuOff], without_peer_rxe)]
fn command_attaches_and_detaches() -> Result<()> {
    let (_names, bdf) = (Names, EDU.bdf);
    cli::text(&format!("create ring --host {}", 2 * PAGE))?;
    cli::fails(
        &format!("attach ring {bdf}"),
        &["no driver", "--take-device"],
    )?;
    cli::fails(
        &format!("attach rung {bdf} --take-device"),
        &["no such region"],
    )?;
    assert_eq!(pci::driver(EDU), None);

    let report = cli::json(&format!(
        "attach ring {bdf} --take-device --address-bits 48"
    ))?;
    assert_eq!(report["pins"], !can_cut());
    let start = report["runs"][0]["address"]
        .as_str()
        .context("an address")?;
    assert_says(
        cli::text(&format!("attach ring {bdf}"))?,
        &[start, "BUS ADDRESS"],
    );
    let (region, bytes) = (Region::open("ring")?, pattern(1, 8));
    let start = u64::from_str_radix(&start[2..], 16)?;
    region.write_at(0, &bytes)?;
    let engine = engine::Edu::new(&Control::open()?, address(EDU))?;
    engine.fetch(start, 8)?;
    engine.store(0..8, start + 8)?;
    assert_bytes(&region.map()?.to_vec(8, 8)?, &bytes);
    drop(engine);
    wait_until("the registers are let go", || {
        Ok(Control::open()?.regions()?.len() == 1)
    })?;

    cli::fails(
        &format!("give-back {bdf}"),
        &["attached to ring", "peermem detach"],
    )?;
    if !can_cut() {
        cli::fails("remove ring", &["still attached: 1", "--force"])?;
    }
    cli::text("remove ring --force")?;
    cli::fails(&format!("detach ring {bdf}"), &["no such region"])?;
    assert_says(
        cli::text(&format!("detach --id {} {bdf}", region.id()))?,
        &["detached", "held back", "peermem detach --stopped"],
    );
    cli::fails(
        &format!("detach --id {} {bdf}", region.id()),
        &["not attached"],
    )?;
    if !can_cut() {
        assert_revoking(&region, Reason::Unpublished)?;
    }
    assert_says(cli::text(&format!("detach --stopped {bdf}"))?, &["freed"]);
    assert_revoked(&region, Reason::Unpublished)?;
    cli::text(&format!("give-back {bdf}")).map(drop)
}
