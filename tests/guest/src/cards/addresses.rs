// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is promised of a card's addresses holds for those that it gets, whatever its driver.

use super::{Card, address, host_region};
use crate::support::pci::Binding;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::EHOSTUNREACH;
use peermem::{Attachment, Cause, Options};
use peermem_harness::device::{EDU, EDU_NARROW};
use peermem_harness::{Profile, guest_test, profile};

const DRIVERS: [&str; 2] = ["peermem", "uio_pci_generic"];

fn end(attachment: &Attachment) -> u64 {
    let ends = attachment.runs.iter().map(|run| run.address + run.length);
    ends.max().expect("there is a run")
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn never_exceed_the_cards_bits() -> Result<()> {
    let (region, card) = (host_region(PAGE)?, address(EDU_NARROW));
    for driver in DRIVERS {
        let _binding = Binding::new(EDU_NARROW, driver)?;
        let mask = || read_text(EDU_NARROW.sysfs().join("dma_mask_bits"));
        let (before, attached) = (mask()?, region.attach(card, Some(20)));
        assert_eq!(mask()?, before);
        if profile() == Profile::Standard {
            assert!(end(&attached?) <= 1 << 20, "{driver}");
            region.detach(card)?;
        } else {
            let refusal = refused(attached, EHOSTUNREACH, Cause::DmaMask);
            assert!(refusal.asked > 20 && refusal.limit == 20, "{refusal}");
        }
        assert_eq!(region.info()?.cards, 0);
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn refused_attach_does_not_spoil_the_next() -> Result<()> {
    let (region, card) = (host_region(4 * MIB)?, address(EDU_NARROW));
    for (driver, bits) in itertools::iproduct!(DRIVERS, [28, 32]) {
        let _binding = Binding::new(EDU_NARROW, driver)?;
        let error = region.attach(card, Some(20)).expect_err("it was attached");
        assert_eq!(error.errno(), libc::EHOSTUNREACH, "{error}");
        assert!(end(&region.attach(card, Some(bits))?) <= 1 << bits);
    }
    Ok(())
}

#[guest_test(machines = [Standard, IommuOff], needs = [Cma], without_peer_rxe)]
fn are_aligned_as_the_region_is() -> Result<()> {
    for driver in DRIVERS {
        let _binding = Binding::new(EDU, driver)?;
        // Each stays attached, so that the next cannot have the best place.
        for alignment in [PAGE, 64 * KIB, MIB, 8 * MIB, 64 * KIB].map(|it| it as u64) {
            let region = Memory::create(Kind::Cma, 3 * PAGE, Options::default().align(alignment))?;
            let start = region.attach(address(EDU), Some(48))?.runs[0].address;
            assert_eq!(start % alignment, 0, "{driver}: {start:#x}");
        }
    }
    Ok(())
}

#[guest_test(kernels = [Distro], machines = [IommuOff], needs = [LowRam], without_peer_rxe)]
fn low_pages_are_found_while_plenty_are_free() -> Result<()> {
    let (card, limit) = (Card::take(EDU_NARROW)?, 1 << 28);
    let region = Memory::create(Kind::Host, 64 * MIB, Options::default().below(limit))?;
    let attachment = card.attach(&region)?;
    assert!(end(&attachment) <= limit);
    card.assert_reaches(&region, &attachment)
}
