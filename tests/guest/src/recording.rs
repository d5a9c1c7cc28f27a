// SPDX-License-Identifier: MIT OR Apache-2.0

//! Direct I/O between a region and the NVMe disk.

mod command;
mod refusals;

use crate::support::cli::{self, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::*;
use peermem::Direction::{Load, Save};
use peermem::{Cause, Control, Hold, Options, Reason, Region, Revocation, Rights};
use peermem_harness::device::{DISK_SIZE, NVME};
use peermem_harness::{guest_test, host};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The module moves this much at a time.
const STEP: usize = 16 * MIB;

fn filled(kind: Kind, length: usize) -> Result<(Region, Vec<u8>)> {
    let region = Memory::create(kind, length, Options::default())?;
    let bytes = pattern(fastrand::u64(..), length);
    region.write_at(0, &bytes)?;
    Ok((region, bytes))
}

fn contents(region: &Region) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.length() as usize];
    region.read_at(0, &mut bytes)?;
    Ok(bytes)
}

/// Reads past the page cache, into ordinary memory.
fn read_back(file: &File, position: usize, length: usize) -> Result<Vec<u8>> {
    let mut buffer = vec![0; length + PAGE];
    let start = buffer.as_ptr().align_offset(PAGE);
    file.read_exact_at(&mut buffer[start..][..length], position as u64)?;
    Ok(buffer[start..][..length].into())
}

fn dirtied_bytes() -> Result<usize> {
    refresh_counters()?;
    let counters = read_text("/proc/vmstat")?;
    let count = counters
        .lines()
        .find_map(|it| it.strip_prefix("nr_dirtied "));
    Ok(count.expect("the kernel counts them").parse::<usize>()? * PAGE)
}

/// It leaves out the region's first and last page, and the file's first two.
fn assert_moves_both_ways(file: &File) -> Result<Vec<u8>> {
    let mut saved = Vec::new();
    for kind in Kind::available([Kind::Cma, Kind::Host]) {
        let (length, position) = (STEP + MIB, 2 * PAGE);
        let (region, bytes) = filled(kind, length + 2 * PAGE)?;
        let before = dirtied_bytes()?;
        assert_eq!(
            region.direct_io(Save, PAGE as u64, length, file, position as u64)?,
            length
        );
        assert!(
            dirtied_bytes()? - before < MIB,
            "it went through the page cache"
        );
        saved = read_back(file, position, length)?;
        assert_bytes(&saved, &bytes[PAGE..][..length]);

        let (other, mut expected) = filled(kind, length + 2 * PAGE)?;
        assert_eq!(
            other.direct_io(Load, PAGE as u64, length, file, position as u64)?,
            length
        );
        expected[PAGE..][..length].copy_from_slice(&saved);
        assert_bytes(&contents(&other)?, &expected);
        for region in [region, other] {
            region.revoke()?;
            assert_revoked(&region, Reason::Requested)?;
        }
    }
    Ok(saved)
}

#[guest_test(without_peer_rxe, seconds = 300)]
fn block_device() -> Result<()> {
    let disk = Disk::shared()?;
    let file = open_direct(&disk.path)?;
    let saved = assert_moves_both_ways(&file)?;
    assert_bytes(&host::read(NVME, 2 * PAGE as u64, MIB)?, &saved[..MIB]);

    // A sector is less than a page.
    let (region, bytes) = filled(Kind::Host, 2 * PAGE)?;
    assert_eq!(
        region.direct_io(Save, PAGE as u64 - 512, 1024, &file, 512)?,
        1024
    );
    assert_bytes(&host::read(NVME, 512, 1024)?, &bytes[PAGE - 512..][..1024]);

    let last = DISK_SIZE - PAGE as u64;
    assert_eq!(region.direct_io(Save, 0, 2 * PAGE, &file, last)?, PAGE);
    assert_eq!(region.direct_io(Load, 0, 2 * PAGE, &file, last)?, PAGE);
    assert_eq!(region.direct_io(Load, 0, PAGE, &file, DISK_SIZE)?, 0);
    let full = region
        .direct_io(Save, 0, PAGE, &file, DISK_SIZE)
        .unwrap_err();
    assert_eq!((full.errno(), full.cause()), (libc::ENOSPC, None));
    Ok(())
}

#[guest_test(without_peer_rxe, seconds = 300)]
fn ext4() -> Result<()> {
    let volume = Volume::ext4("128M", "defaults")?;
    assert_moves_both_ways(&open_direct(volume.path("frames"))?)?;
    assert_freeze_does_not_hold_up_a_forced_revoke(&volume)?;
    assert_killed_recorder_leaves_nothing(&volume)
}

#[guest_test(without_peer_rxe, seconds = 300)]
fn xfs() -> Result<()> {
    let volume = Volume::xfs()?;
    assert_moves_both_ways(&open_direct(volume.path("frames"))?)?;
    assert_freeze_does_not_hold_up_a_forced_revoke(&volume)
}

fn assert_freeze_does_not_hold_up_a_forced_revoke(volume: &Volume) -> Result<()> {
    let (region, bytes) = filled(Kind::Host, STEP + MIB)?;
    let (file, map) = (
        open_direct(volume.path("frozen"))?,
        Mmap::shared(&region, 0, PAGE)?,
    );
    volume.set_frozen(true)?;
    let (theirs, their_file) = (region.clone(), file.try_clone()?);
    let recorder = Pending::start(move || theirs.direct_io(Save, 0, STEP + MIB, their_file, 0))?;
    recorder.wait_until_in("percpu_rwsem_wait")?;

    assert_says(
        refused(region.revoke(), EBUSY, Cause::InTransfer),
        &["--force"],
    );
    assert_live(&region)?;
    let holder = Control::open()?.holders(region.id())?.remove(0);
    assert_eq!(
        (holder.hold, holder.pins, holder.length, holder.rights),
        (Hold::Transfer, true, region.length(), Rights::READ)
    );
    let (dmabufs, mappings) = (0, 1);
    assert_eq!(
        region.force_revoke()?,
        Revocation::Pinned { dmabufs, mappings }
    );
    assert_revoking(&region, Reason::Requested)?;
    map.assert_raises_sigbus();
    assert_says(cli::text("list")?, &["not revoked yet", "transfers: 1"]);
    assert_eq!((ram_bytes()?, file.metadata()?.len()), (STEP + MIB, 0));

    volume.set_frozen(false)?;
    assert_eq!(recorder.join()??, STEP);
    assert_revoked(&region, Reason::Requested)?;
    assert_eq!((ram_bytes()?, file.metadata()?.len()), (0, STEP as u64));
    assert_bytes(&read_back(&file, 0, STEP)?, &bytes[..STEP]);
    let rest = region.direct_io(Save, STEP as u64, MIB, &file, STEP as u64);
    refused(rest, EKEYREVOKED, Cause::Revoked);
    Ok(())
}

/// It is the only holder of its region.
fn assert_killed_recorder_leaves_nothing(volume: &Volume) -> Result<()> {
    let file = open_direct(volume.path("killed"))?;
    volume.set_frozen(true)?;
    let recorder = Child::spawn(|parent| {
        let region = Memory::create(Kind::Host, 2 * STEP, Options::default())?;
        parent.send(std::process::id())?;
        Ok(region.direct_io(Save, 0, 2 * STEP, &file, 0).map(drop)?)
    })?;
    let pid = recorder.channel.receive::<i32>()?;
    wait_until("it waits for the thaw", || {
        Ok(read_text(format!("/proc/{pid}/stack"))?.contains("percpu_rwsem_wait"))
    })?;
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL)?;
    assert_eq!(ram_bytes()?, 2 * STEP);
    volume.set_frozen(false)?;
    recorder.kill()?;
    assert!(file.metadata()?.len() <= STEP as u64);
    wait_until("its memory is free", || Ok(ram_bytes()? == 0))
}

#[guest_test(without_peer_rxe, seconds = 300)]
fn full_file_system_gives_a_true_count_and_then_its_error() -> Result<()> {
    let volume = Volume::ext4("32M", "defaults")?;
    let (file, (region, bytes)) = (
        open_direct(volume.path("full"))?,
        filled(Kind::Host, 2 * STEP)?,
    );
    let mut done = 0;
    let error = loop {
        match region.direct_io(Save, done as u64, 2 * STEP - done, &file, done as u64) {
            Ok(count) => done += count,
            Err(error) => break error,
        }
    };
    assert!(
        error.errno() == libc::ENOSPC && done >= STEP,
        "{error} after {done}"
    );
    assert_bytes(&read_back(&file, 0, done)?, &bytes[..done]);
    Ok(())
}
