// SPDX-License-Identifier: MIT OR Apache-2.0

//! A card that may remember addresses is reset before it becomes bus master, where that harms nobody.

use super::{address, detach_as_another, held_back, host_region, is_bus_master};
use crate::support::pci::Binding;
use crate::support::*;
use anyhow::Result;
use peermem::{BarRange, Control, Options, Region};
use peermem_harness::device::NVME;
use peermem_harness::guest_test;

/// The sizes of queue entries in the controller's configuration, which a reset clears.
const MARK: u32 = 0x46_0000;
const CONFIGURATION: usize = 0x14;

fn registers() -> Result<Region> {
    let first = [BarRange::new(0, PAGE as u64)];
    Ok(Control::open()?.create_bar(pci::bar_at(NVME, 0), &first, Options::default())?)
}

/// Leaves no live region behind.
fn swap_configuration(new: u32) -> Result<u32> {
    let region = registers()?;
    let map = Mmap::shared(&region, 0, PAGE)?;
    let register = map.as_ptr().wrapping_add(CONFIGURATION).cast::<u32>();
    // SAFETY: it is an aligned register in the mapping.
    let old = unsafe {
        let old = register.read_volatile();
        register.write_volatile(new);
        old
    };
    region.revoke()?;
    Ok(old)
}

fn attach_resets(region: &Region) -> Result<bool> {
    swap_configuration(MARK)?;
    region.attach(address(NVME), Some(64))?;
    Ok(swap_configuration(0)? != MARK)
}

#[guest_test(machines = [Standard, IommuOff], needs = [SmallPages], without_peer_rxe)]
fn only_a_card_in_doubt_and_out_of_use() -> Result<()> {
    let _binding = Binding::new(NVME, "peermem")?;
    let (first, second) = (host_region(PAGE)?, host_region(PAGE)?);
    assert!(attach_resets(&first)? && is_bus_master(NVME)?);
    assert_eq!(first.status().card_losses, 0);
    first.detach(address(NVME))?;
    assert!(!attach_resets(&first)?, "its program had stopped it");

    assert!(!attach_resets(&second)?, "it was in use");
    detach_as_another(&second, NVME)?;
    assert!(!attach_resets(&second)?, "it was still in use");
    assert_eq!(held_back(NVME)?, PAGE);

    second.detach(address(NVME))?;
    detach_as_another(&first, NVME)?;
    assert!(attach_resets(&second)? && is_bus_master(NVME)?);
    assert_eq!(held_back(NVME)?, 0);
    Ok(())
}

#[guest_test(needs = [SmallPages], without_peer_rxe)]
fn never_under_a_region_or_another_driver() -> Result<()> {
    let region = host_region(PAGE)?;
    let (binding, in_its_bar) = (Binding::new(NVME, "peermem")?, registers()?);
    assert!(!attach_resets(&region)?);
    assert_live(&in_its_bar)?;
    // It is made up for when that harms nobody.
    region.detach(address(NVME))?;
    in_its_bar.revoke()?;
    assert!(attach_resets(&region)?);
    drop(binding);

    let _binding = Binding::new(NVME, "uio_pci_generic")?;
    assert!(!attach_resets(&region)?);
    Ok(())
}

/// Its program may map its registers first, after which no attach could reset it.
#[guest_test(needs = [SmallPages], without_peer_rxe)]
fn card_that_lost_its_driver_while_attached_is_reset_when_taken() -> Result<()> {
    let region = host_region(PAGE)?;
    for was_attached in [true, false] {
        let binding = Binding::new(NVME, "peermem")?;
        region.attach(address(NVME), Some(64))?;
        swap_configuration(MARK)?;
        if !was_attached {
            region.detach(address(NVME))?;
        }
        drop(binding);
        let _binding = Binding::new(NVME, "peermem")?;
        assert_eq!(swap_configuration(0)? != MARK, was_attached);
    }
    Ok(())
}
