// SPDX-License-Identifier: MIT OR Apache-2.0

//! The orders in which an attachment, its region, its process and its card can end.

use super::{BYTES, Card, address, can_cut, host_region, is_bus_master};
use crate::support::pci::{Binding, Removal};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::kmod::{DeleteModuleFlags, delete_module};
use peermem::{Cause, Control, Reason, Revocation};
use peermem_harness::device::{EDU, HOTPLUG, NVME};
use peermem_harness::{guest_test, host};

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn attachment_outlives_its_process() -> Result<()> {
    let (_binding, control) = (Binding::new(EDU, "peermem")?, Control::open()?);
    let child = Child::spawn(|parent| {
        host_region(PAGE)?.attach(address(EDU), Some(48))?;
        parent.notify_and_hang()
    })?;
    child.channel.wait()?;
    child.kill()?;
    let [info] = &control.regions()?[..] else {
        panic!("the region has gone with its process");
    };
    assert_eq!((info.cards, ram_bytes()?), (1, PAGE));
    drop(control);
    let unloading = delete_module(c"peermem", DeleteModuleFlags::O_NONBLOCK);
    assert_eq!(unloading, Err(Errno::EWOULDBLOCK));
    Control::open()?.detach(info.id, address(EDU))?;
    assert!(!is_bus_master(EDU)?);
    let unloading = delete_module(c"peermem", DeleteModuleFlags::O_NONBLOCK);
    assert_eq!(unloading, Err(Errno::EWOULDBLOCK));
    Control::open()?.detach_stopped(None, address(EDU))?;
    wait_until_idle()
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn unbinding_stops_the_card_before_the_attachment_ends() -> Result<()> {
    // This driver leaves Bus Master as it finds it, and sysfs still maps the card without one.
    let binding = Binding::new(EDU, "uio_pci_generic")?;
    let registers = Mmap::shared(pci::open(EDU, "resource0")?, 0, PAGE)?;
    let (memory, bytes) = (Memory::new(Kind::Host, PAGE)?, [0xee; BYTES]);
    let start = memory.region().attach(address(EDU), None)?.runs[0].address;
    run(&["setpci", "-s", EDU.bdf, "COMMAND=4:4"])?;
    let write_to_region = || {
        for (at, value) in [
            (0x80, 0x40000),
            (0x88, start),
            (0x90, BYTES as u64),
            (0x98, 3),
        ] {
            // SAFETY: each is an aligned register in the mapping.
            unsafe {
                registers
                    .as_ptr()
                    .add(at)
                    .cast::<u64>()
                    .write_volatile(value)
            };
        }
        let command = registers.as_ptr().wrapping_add(0x98).cast::<u32>();
        // SAFETY: as above.
        let is_idle = || unsafe { command.read_volatile() } & 1 == 0;
        wait_until("the transfer ends", || Ok(is_idle()))
    };
    memory.write(0, &bytes)?;
    write_to_region()?;
    assert_ne!(memory.read(0, BYTES)?, bytes);

    drop(binding);
    assert_eq!(memory.region().info()?.cards, 0);
    assert!(!is_bus_master(EDU)?);
    memory.write(0, &bytes)?;
    write_to_region()?;
    assert_bytes(&memory.read(0, BYTES)?, &bytes);
    Ok(memory.region().revoke()?)
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn removal_ends_attachments_and_completes_a_forced_revoke() -> Result<()> {
    let (card, live, forced) = (Card::take(EDU)?, host_region(PAGE)?, host_region(PAGE)?);
    card.attach(&live)?;
    card.attach(&forced)?;
    assert_eq!(forced.force_revoke()? == Revocation::Complete, can_cut());
    let removal = Removal::new(EDU)?;
    assert_revoked(&forced, Reason::Requested)?;
    assert_live(&live)?;
    assert_eq!((live.info()?.cards, forced.info()?.cards), (0, 0));
    // The first call takes note of the loss.
    live.detach(card.address)?;
    refused(live.detach(card.address), Errno::ENODEV, Cause::NoDevice);
    drop(removal);
    pci::write(EDU, "enable", "1")
}

#[guest_test(needs = [IovaRun], without_peer_rxe, seconds = 300)]
fn unplugging_the_bars_device_cuts_the_card_off() -> Result<()> {
    let (card, memory) = (
        Card::take(EDU)?,
        Memory::on(Kind::Bar, HOTPLUG, 0, 2 * PAGE)?,
    );
    let attachment = card.attach(memory.region())?;
    card.assert_reaches(memory.region(), &attachment)?;
    let start = attachment.runs[0].address;
    card.engine.fetch(start, BYTES)?;
    host::unplug(HOTPLUG)?;
    assert_revoked(memory.region(), Reason::DeviceRemoved)?;
    host::plug(HOTPLUG)?;
    pci::write(HOTPLUG, "enable", "1")?;
    card.engine.store(0..BYTES, start)?;
    assert_bytes(&host::read(HOTPLUG, 0, BYTES)?, &[0; BYTES]);
    Ok(())
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn attach_races_a_revoke() -> Result<()> {
    let card = Card::take(EDU)?;
    Duel::repeat(60, |duel| {
        let region = host_region(2 * PAGE)?;
        let (revoked, attached) = duel.run(|| region.revoke(), || card.attach(&region));
        let is_attached = attached.is_ok();
        if !is_attached {
            refused(attached, Errno::EKEYREVOKED, Cause::Revoked);
        }
        assert_eq!(revoked.is_ok(), can_cut() || !is_attached, "{revoked:?}");
        assert_eq!(region.detach(card.address).is_ok(), is_attached);
        Ok(!is_attached)
    })
}

#[guest_test(without_peer_rxe, seconds = 300)]
fn attach_races_an_unbind() -> Result<()> {
    let region = host_region(PAGE)?;
    Duel::repeat(60, |duel| {
        let binding = Binding::new(EDU, "peermem")?;
        let ((), attached) = duel.run(|| drop(binding), || region.attach(address(EDU), None));
        let is_attached = attached.is_ok();
        if !is_attached {
            refused(attached, Errno::EHOSTDOWN, Cause::CardUnbound);
        }
        assert!(region.info()?.cards == 0 && !is_bus_master(EDU)?);
        Ok(!is_attached)
    })
}

/// nvme deletes its queues by commands, which the card fetches by DMA.
#[guest_test(kernels = [Distro], without_peer_rxe, seconds = 300)]
fn driver_shuts_its_card_down_before_it_loses_dma() -> Result<()> {
    let (binding, region) = (Binding::new(NVME, "nvme")?, host_region(PAGE)?);
    wait_until("the controller is up", || {
        let nodes = std::fs::read_dir(NVME.sysfs().join("nvme"));
        let mut nodes = nodes.into_iter().flatten().flatten();
        Ok(nodes.any(|it| read_text(it.path().join("state")).is_ok_and(|it| it == "live")))
    })?;
    region.attach(address(NVME), None)?;
    let (log, commands) = (KernelLog::follow()?, Trace::start("nvme:nvme_setup_cmd")?);
    drop(binding);
    let sent = commands.events()?;
    drop(commands);
    // Or it would take the card at the next rescan.
    run(&["rmmod", "nvme"])?;

    assert!(!is_bus_master(NVME)? && region.info()?.cards == 0);
    // The driver sends this only when the card has answered the command before it.
    let goes_on = sent
        .iter()
        .any(|line| line.contains("nvme_admin_delete_cq"));
    assert!(goes_on, "{sent:?}");
    for line in log.lines()? {
        assert!(!line.contains("timeout"), "{line}");
    }
    Ok(())
}
