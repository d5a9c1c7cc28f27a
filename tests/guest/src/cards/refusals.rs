// SPDX-License-Identifier: MIT OR Apache-2.0

//! What cannot be attached, and who cannot attach.

use super::{Card, address, host_region, is_bus_master};

use crate::support::cli::assert_says;
use crate::support::pci::Binding;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::*;
use peermem::{Cause, Control, Options, Rights, TakenDevice, sys};
use peermem_harness::device::EDU;
use peermem_harness::{Means, Profile, guest_test, has, profile};

#[guest_test(without_peer_rxe)]
fn card_needs_a_driver_that_uses_the_dma_api() -> Result<()> {
    let (region, card) = (host_region(PAGE)?, address(EDU));
    refused(
        region.attach("7f:1f.7".parse()?, None),
        ENODEV,
        Cause::NoDevice,
    );
    refused(region.attach(card, None), EHOSTDOWN, Cause::CardUnbound);
    let _vfio = Binding::new(EDU, "vfio-pci")?;
    let refusal = refused(region.attach(card, None), EBUSY, Cause::CardUnderVfio);
    assert_says(refusal, &["VFIO", "--take-device"]);
    let _taken = TakenDevice::take(card)?;
    region.attach(card, None)?;
    Ok(())
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn bar_and_read_only_memory_need_the_iommu() -> Result<()> {
    let (card, translates) = (Card::take(EDU)?, profile() == Profile::Standard);
    let bar = Memory::create(Kind::Bar, PAGE, Options::default())?;
    let reader = host_region(PAGE)?.lend(Rights::READ)?;
    for (region, works) in [
        (bar, translates && has(Means::IovaRun)),
        (reader, translates),
    ] {
        match card.attach(&region) {
            result if works => drop(result?),
            result => {
                let refusal = refused(result, EOPNOTSUPP, Cause::CardNotConfined);
                assert_says(
                    refusal,
                    &[if translates {
                        "this kernel"
                    } else {
                        "no IOMMU"
                    }],
                );
                assert_eq!(region.info()?.cards, 0);
            }
        }
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn bad_arguments_attach_nothing() -> Result<()> {
    let (card, region) = (Card::take(EDU)?, host_region(MIB)?);
    for bits in [0, 11, 65, u32::MAX] {
        refused(
            region.attach(card.address, Some(bits)),
            EOPNOTSUPP,
            Cause::UnknownValue,
        );
    }
    refused(
        region.attach(card.address, Some(16)),
        EHOSTUNREACH,
        Cause::NoIova,
    );
    let raw = |handle: &peermem::Handle, capacity| {
        let device = pci::bar_at(EDU, 0).to_raw();
        let call = sys::peermem_attach {
            device,
            capacity,
            runs: 8,
            ..Default::default()
        };
        sys::call(handle, sys::PEERMEM_ATTACH, call, "attach")
    };
    refused(raw(&region, 1), EFAULT, Cause::BadPointer);
    refused(
        raw(&*Memory::new(Kind::Sysfs, PAGE)?.adopt()?, 0),
        EOPNOTSUPP,
        Cause::Adopted,
    );
    without_capability(CAP_SYS_RAWIO, || {
        refused(card.attach(&region), EPERM, Cause::NoCapability);
        refused(region.detach(card.address), EPERM, Cause::NoCapability);
        Ok(())
    })?;
    refused(region.detach(card.address), ENOENT, Cause::NotAttached);
    refused(
        Control::open()?.detach(0, card.address),
        ENOENT,
        Cause::NotAttached,
    );
    assert!(region.info()?.cards == 0 && !is_bus_master(EDU)?);

    // With no room it only counts, and a failure to tell the runs again keeps the attachment.
    assert!(raw(&region, 0)?.out_count > 0);
    refused(raw(&region, 1), EFAULT, Cause::BadPointer);
    assert_eq!(region.info()?.cards, 1);
    Ok(())
}
