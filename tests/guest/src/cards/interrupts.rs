// SPDX-License-Identifier: MIT OR Apache-2.0

//! The MSI and MSI-X vectors of a taken card.

use super::{address, host_region};
use crate::support::cli::assert_says;
use crate::support::pci::{Binding, Removal, Withheld};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::*;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::read;
use peermem::{BarRange, Cause, Control, Options, Region, Vector};
use peermem_harness::device::{Device, E1000E, EDU, SPARE, SWITCH_EDU};
use peermem_harness::guest_test;
use std::os::fd::AsFd;
use std::time::Duration;

const AT_ONCE: Option<Duration> = Some(Duration::ZERO);

/// A taken card that may interrupt.
struct Noisy {
    registers: Region,
    _ring: Region,
    _binding: Binding,
}

impl Noisy {
    fn take(device: Device) -> Result<Self> {
        let (_binding, _ring) = (Binding::new(device, "peermem")?, host_region(PAGE)?);
        _ring.attach(address(device), None)?;
        let (bar, range) = (pci::bar_at(device, 0), [BarRange::new(0, PAGE as u64)]);
        let registers = Control::open()?.create_bar(bar, &range, Options::default())?;
        Ok(Self {
            registers,
            _ring,
            _binding,
        })
    }

    fn write(&self, register: u64, value: u32) -> Result<()> {
        Ok(self.registers.write_at(register, &value.to_le_bytes())?)
    }

    /// For `edu`.
    fn raise(&self) -> Result<()> {
        self.write(0x60, 1).and_then(|()| self.write(0x64, 1))
    }
}

fn open(device: Device, index: u32, count: u32) -> peermem::Result<Vector> {
    Control::open()?.open_vector(address(device), index, count)
}

fn has_vectors(device: Device) -> bool {
    let vectors = std::fs::read_dir(device.sysfs().join("msi_irqs"));
    vectors.is_ok_and(|mut it| it.next().is_some())
}

fn events(vector: &Vector) -> Result<Option<PollFlags>> {
    let mut entries = [PollFd::new(vector.as_fd(), PollFlags::POLLIN)];
    poll(&mut entries, PollTimeout::ZERO)?;
    Ok(entries[0].revents())
}

#[guest_test(machines = [Standard, IommuOff], without_peer_rxe)]
fn msi_reads_like_an_eventfd() -> Result<()> {
    let card = Noisy::take(EDU)?;
    let vector = open(EDU, 0, 1)?;
    assert_eq!(
        (vector.wait(AT_ONCE)?, events(&vector)?),
        (0, Some(PollFlags::empty()))
    );
    for _ in 0..100 {
        card.raise()?;
        assert_eq!(vector.wait(Some(PATIENCE))?, 1);
    }
    card.raise()?;
    wait_until("it can be read", || {
        Ok(events(&vector)? == Some(PollFlags::POLLIN))
    })?;
    assert_eq!(read(&vector, &mut [0; 7]), Err(EINVAL));
    // SAFETY: the pointer is bad, so nothing is written.
    let lost = unsafe { libc::read(std::os::fd::AsRawFd::as_raw_fd(&vector.as_fd()), 8 as _, 8) };
    assert_eq!((lost, vector.wait(AT_ONCE)?), (-1, 1));

    fcntl(&vector, FcntlArg::F_SETFL(OFlag::empty()))?;
    let reader = Pending::start(move || read(&vector, &mut [0; 16]))?;
    reader.wait_until_in("shim_wait_event")?;
    card.raise()?;
    assert_eq!(reader.join()?, Ok(8));
    wait_until("the vector is free", || Ok(!has_vectors(EDU)))
}

/// `edu` has no register from which Linux could read its power state.
#[guest_test(without_peer_rxe)]
fn card_that_was_enabled_by_hand_gets_its_vector() -> Result<()> {
    pci::write(EDU, "enable", "1")?;
    drop(Binding::new(EDU, "peermem")?);
    let interrupts = Noisy::take(EDU).and_then(|card| {
        let vector = open(EDU, 0, 1)?;
        card.raise()?;
        Ok(vector.wait(Some(PATIENCE))?)
    });
    pci::write(EDU, "enable", "0")?;
    assert_eq!(interrupts?, 1);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn each_msix_vector_has_its_own_descriptor() -> Result<()> {
    const IVAR: u64 = 0xe4;
    const UNMASK: u64 = 0xd0;
    const RAISE: u64 = 0xc8;
    const CLEAR: u64 = 0xc0;
    let card = Noisy::take(E1000E)?;
    let mut vectors = vec![
        open(E1000E, 0, 3)?,
        open(E1000E, 1, 3)?,
        open(E1000E, 2, 3)?,
    ];
    card.write(IVAR, 0xa98)?;
    card.write(UNMASK, 7 << 20)?;
    // The others must go on when one is closed.
    while let Some(last) = vectors.pop() {
        card.write(RAISE, 1 << (20 + vectors.len()))?;
        // The card repeats it until it is cleared.
        assert!(last.wait(Some(PATIENCE))? > 0);
        card.write(CLEAR, u32::MAX)?;
        for other in &vectors {
            assert_eq!(other.wait(AT_ONCE)?, 0);
        }
    }
    assert!(!has_vectors(E1000E));
    open(E1000E, 4, 5).map(drop).map_err(Into::into)
}

#[guest_test(without_peer_rxe, seconds = 300)]
fn vector_hangs_up_when_the_card_is_lost() -> Result<()> {
    let events_of_a_card: [(_, &dyn Fn() -> Result<()>); 5] = [
        ("reset", &|| pci::write(SWITCH_EDU, "reset", "1")),
        ("unbind", &|| pci::unbind(SWITCH_EDU)),
        ("removal", &|| Removal::new(SWITCH_EDU).map(drop)),
        ("withholding", &|| Withheld::new(SWITCH_EDU).map(drop)),
        ("sleep", &sleep_and_wake),
    ];
    for (name, event) in events_of_a_card {
        println!("{name}");
        let card = Noisy::take(SWITCH_EDU)?;
        let old = open(SWITCH_EDU, 0, 1)?;
        card.raise()?;
        wait_until("it can be read", || {
            Ok(events(&old)? == Some(PollFlags::POLLIN))
        })?;
        event()?;
        assert_eq!(events(&old)?, Some(PollFlags::POLLIN | PollFlags::POLLHUP));
        assert_eq!(old.wait(None).unwrap_err().errno(), libc::EKEYREVOKED);
        assert!(!has_vectors(SWITCH_EDU));
        drop(card);

        // The old descriptor has no hold on its successor.
        let card = Noisy::take(SWITCH_EDU)?;
        let new = open(SWITCH_EDU, 0, 1)?;
        drop(old);
        card.raise()?;
        assert_eq!(new.wait(Some(PATIENCE))?, 1);
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn killed_holder_frees_its_vector_and_a_waiting_one_is_woken() -> Result<()> {
    let _card = Noisy::take(EDU)?;
    let holder = Child::spawn(|parent| {
        let _vector = open(EDU, 0, 1)?;
        parent.notify_and_hang()
    })?;
    holder.channel.wait()?;
    refused(open(EDU, 0, 1), EBUSY, Cause::VectorTaken);
    holder.kill()?;
    assert!(!has_vectors(EDU));

    let vector = open(EDU, 0, 1)?;
    let waiter = Pending::start(move || vector.wait(None))?;
    waiter.wait_until_in("poll")?;
    pci::unbind(EDU)?;
    assert_says(waiter.join()?.unwrap_err(), &["has gone", "again"]);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn bad_requests_allocate_nothing() -> Result<()> {
    let absent = Control::open()?.open_vector("7f:1f.7".parse()?, 0, 1);
    refused(absent, ENODEV, Cause::NoDevice);
    assert_says(
        refused(open(EDU, 0, 1), EHOSTDOWN, Cause::NotTaken),
        &["--take-device"],
    );
    let _bindings = [EDU, SPARE, E1000E].map(|it| Binding::new(it, "peermem"));
    for (device, count) in [(EDU, 2), (SPARE, 1), (E1000E, 6), (E1000E, u32::MAX)] {
        refused(open(device, 0, count), ENOSPC, Cause::TooManyVectors);
        assert!(!has_vectors(device));
    }
    for (index, count) in [(0, 0), (1, 1), (u32::MAX, 1)] {
        refused(open(EDU, index, count), EINVAL, Cause::NoSuchVector);
    }
    let _first = open(E1000E, 0, 2)?;
    assert_eq!(
        refused(open(E1000E, 1, 3), EBUSY, Cause::OtherVectorCount).limit,
        2
    );
    without_capability(CAP_SYS_RAWIO, || {
        refused(open(EDU, 0, 1), EPERM, Cause::NoCapability);
        Ok(())
    })?;
    let _withheld = Withheld::new(EDU)?;
    assert_eq!(
        open(EDU, 0, 1).unwrap_err().cause(),
        Some(Cause::DeviceWithheld)
    );
    assert!(!has_vectors(EDU));
    Ok(())
}
