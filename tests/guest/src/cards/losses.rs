// SPDX-License-Identifier: MIT OR Apache-2.0

//! A region's holders hear that its card no longer fills it.

use super::{address, detach_as_another, host_region};
use crate::support::cli::{self, Background, Names, assert_says};
use crate::support::pci::{Binding, Removal, Withheld};
use crate::support::*;
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use peermem::{Control, Log, Reason, Region, What};
use peermem_harness::device::{EDU, NVME};
use peermem_harness::guest_test;
use std::os::fd::AsFd;

fn has_news(region: &Region, timeout: PollTimeout) -> Result<bool> {
    let mut entries = [PollFd::new(region.as_fd(), PollFlags::POLLPRI)];
    poll(&mut entries, timeout)?;
    Ok(entries[0].revents() == Some(PollFlags::POLLPRI))
}

fn counts(region: &Region) -> (u32, u32) {
    (region.status().lost_cards, region.status().card_losses)
}

#[guest_test(without_peer_rxe)]
fn each_loss_shows_in_the_status_page_poll_and_the_log() -> Result<()> {
    let control = Control::open()?;
    let events: [(_, _, &dyn Fn() -> Result<()>); 5] = [
        (EDU, Reason::DriverUnbound, &|| pci::unbind(EDU)),
        (EDU, Reason::DriverUnbound, &|| {
            drop(Removal::new(EDU)?);
            pci::write(EDU, "enable", "1")
        }),
        (NVME, Reason::DeviceReset, &|| {
            pci::write(NVME, "reset", "1")
        }),
        (EDU, Reason::DeviceWithheld, &|| {
            Withheld::new(EDU).map(drop)
        }),
        (EDU, Reason::Sleep, &sleep_and_wake),
    ];
    for (device, reason, event) in events {
        println!("{reason:?}");
        let (mut binding, card) = (Binding::new(device, "peermem")?, address(device));
        let region = host_region(PAGE)?;
        region.attach(card, Some(64))?;
        let (before, other_file) = (
            control.module()?.total_losses,
            region.lend(region.rights())?,
        );
        assert!(counts(&region) == (0, 0) && !has_news(&region, PollTimeout::ZERO)?);

        event()?;
        assert!(counts(&region) == (1, 1) && has_news(&region, PollTimeout::ZERO)?);
        assert_eq!(region.info()?.lost_cards, 1);
        assert!(
            !has_news(&region, PollTimeout::ZERO)? && has_news(&other_file, PollTimeout::ZERO)?
        );
        assert_live(&region)?;
        let logged = control
            .next_event(Log::Losses, before)?
            .context("nothing was logged")?;
        assert_eq!(
            (logged.what, logged.id),
            (What::Lost(card, reason), Some(region.id()))
        );

        if pci::driver(device).is_none() {
            drop(binding);
            binding = Binding::new(device, "peermem")?;
        }
        region.attach(card, Some(64))?;
        assert_eq!(counts(&region), (0, 1));
        region.detach(card)?;
        drop(binding);
        assert_eq!(control.module()?.total_losses, before + 1);
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn detach_by_another_process_wakes_a_poll() -> Result<()> {
    let (_binding, region) = (Binding::new(EDU, "peermem")?, host_region(PAGE)?);
    region.attach(address(EDU), None)?;
    let polled = region.clone();
    let waiter = Pending::start(move || has_news(&polled, PollTimeout::NONE))?;
    waiter.wait_until_in("poll")?;
    detach_as_another(&region, EDU)?;
    assert!(waiter.join()??);
    assert_eq!(counts(&region), (0, 1));
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn watch_show_and_doctor_tell_of_it() -> Result<()> {
    let (_names, binding, bdf) = (Names, Binding::new(EDU, "peermem")?, EDU.bdf);
    cli::text("create ring --host 64K")?;
    cli::text(&format!("attach ring {bdf}"))?;
    let mut watcher = Background::start(&["peermem", "watch", "--count=1"])?;
    assert_says(watcher.line()?, &["watching"]);

    drop(binding);
    assert_says(
        watcher.finish()?,
        &["ring", &format!("lost the card {bdf}"), "unbound"],
    );
    assert_says(
        cli::text("show ring")?,
        &["lost-card", bdf, "peermem attach"],
    );
    assert_says(cli::text("doctor")?, &["ring has lost a card"]);
    cli::text(&format!("detach ring {bdf}"))?;
    assert!(!cli::text("doctor")?.contains("lost a card"));
    Ok(())
}
