// SPDX-License-Identifier: MIT OR Apache-2.0

//! One MR over several mappings: regions, adopted ranges and ordinary pages.

use crate::support::*;
use anyhow::{Context, Result};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::ProtFlags;
use peermem::Cause;
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::guest_test;
use peermem_verbs::{Access, Status};
use std::fs::File;

const PART: usize = 2 * PAGE;

/// Neighbouring mappings. `None` stands for ordinary memory.
struct Mix {
    map: Mmap,
    parts: Vec<Option<Memory>>,
}

impl Mix {
    fn new(kinds: &[Option<Kind>]) -> Result<Self> {
        let map = Mmap::anonymous(kinds.len() * PART)?;
        let mut parts = Vec::new();
        for (index, kind) in kinds.iter().enumerate() {
            // Descending, so that neighbours in the MR are never neighbours in the BAR.
            let offset = ((kinds.len() - index) * PART) as u64;
            let part = kind.map(|kind| {
                let device = kind.driver().map_or(BAR, |_| SPARE);
                let memory = Memory::on(kind, device, offset, PART)?;
                map.overlay(index * PART, &memory.file, memory.file_offset, PART)?;
                anyhow::Ok(memory)
            });
            parts.push(part.transpose()?);
        }
        Ok(Self { map, parts })
    }

    fn of_everything() -> Result<Self> {
        use Kind::*;
        let parts = Kind::available([Cma, Sysfs, Bar, CmaHeap, VendorBar, Host]);
        let parts: Vec<_> = parts.map(Some).collect();
        Self::new(&[&[None], &parts[..3], &[None], &parts[3..], &[None]].concat())
    }

    /// Each part as its owner sees it.
    fn contents(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            bytes.extend(match part {
                Some(memory) => memory.contents()?,
                None => self.map.read(index * PART, PART),
            });
        }
        Ok(bytes)
    }
}

#[guest_test]
fn every_verb_across_every_seam() -> Result<()> {
    let (nic, mix) = (Nic::open()?, Mix::of_everything()?);
    // An odd start makes packets straddle the seams.
    let (start, length) = (101, mix.map.length() - 303);
    let mr = nic.register_range(&mix.map, start, length, Access::READ_WRITE)?;
    let mut expected = mix.contents()?;
    for seed in [0, 1] {
        let bytes = pattern(seed, length);
        match seed {
            0 => nic.write(mr.remote(0), &bytes)?,
            _ => nic.receive(mr.local(0, length), &bytes)?,
        }
        expected[start..][..length].copy_from_slice(&bytes);
        assert_bytes(&mix.contents()?, &expected);
        assert_bytes(&nic.read(mr.remote(0), length)?, &bytes);
        assert_bytes(&nic.send(mr.local(0, length))?, &bytes);
    }
    Ok(())
}

#[guest_test]
fn atomics_work_on_the_ram_parts_only() -> Result<()> {
    let (nic, mix) = (
        Nic::open()?,
        Mix::new(&[Some(Kind::Host), Some(Kind::Sysfs), None])?,
    );
    let mr = nic.register(&mix.map, Access::ALL)?;
    for offset in [PART - 8, 2 * PART] {
        assert_eq!(nic.fetch_add(mr.remote(offset), 9)?, 0);
        assert_eq!(mix.map.read(offset, 8), 9u64.to_ne_bytes());
    }
    for offset in [PART, 2 * PART - 8] {
        assert_status(nic.fetch_add(mr.remote(offset), 9), Status::REMOTE_ACCESS);
    }
    Ok(())
}

#[guest_test]
fn losing_any_part_kills_the_whole_mr() -> Result<()> {
    let nic = Nic::open()?;
    for victim in [1, 2, 3] {
        let mix = Mix::new(&[None, Some(Kind::Host), Some(Kind::Sysfs), Some(Kind::Bar)])?;
        let mr = nic.register(&mix.map, Access::READ_WRITE)?;
        let traffic = Traffic::start(&nic, mr.remote(0), mix.map.length())?;
        match victim {
            2 => mix.map.unmap(victim * PART, PAGE)?,
            _ => mix.parts[victim]
                .as_ref()
                .context("no region")?
                .region()
                .revoke()?,
        }
        mix.map.write(0, &[0; PART]);
        traffic.assert_cut_off()?;
        (0..4).for_each(|part| nic.assert_dead(mr.remote(part * PART)));
        assert_bytes(&mix.map.read(0, PART), &[0; PART]);
    }
    Ok(())
}

fn pinned_bytes() -> Result<usize> {
    let status = read_text("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmPin:"));
    let number = line.context("no VmPin")?.trim_end_matches("kB").trim();
    Ok(number.parse::<usize>()? * KIB)
}

#[guest_test]
fn ordinary_pages_are_pinned_like_any_others() -> Result<()> {
    let (nic, mix) = (Nic::open()?, Mix::new(&[None, Some(Kind::Sysfs), None])?);
    let before = pinned_bytes()?;
    let mr = nic.register(&mix.map, Access::READ_WRITE)?;
    let charged = pinned_bytes()? - before;
    assert!(
        (2 * PART..=3 * PART).contains(&charged),
        "{charged} bytes were charged"
    );
    nic.register(&mix.map, Access::READ_WRITE)?.deregister()?;
    assert_eq!(pinned_bytes()? - before, charged);

    // Neither copy on write nor unmapping may part the MR from its pages.
    let _child = Child::spawn(Channel::notify_and_hang)?;
    let bytes = pattern(0, 3 * PART);
    mix.map.write(0, &bytes);
    mix.map.unmap(2 * PART, PART)?;
    assert_bytes(&nic.read(mr.remote(0), 3 * PART)?, &bytes);
    Ok(())
}

#[guest_test]
fn read_only_ordinary_page_is_never_written() -> Result<()> {
    let (nic, mix) = (Nic::open()?, Mix::new(&[Some(Kind::Host), None])?);
    let bytes = pattern(0, 2 * PART);
    mix.map.write(0, &bytes);
    mix.map.protect(PART, PAGE, ProtFlags::PROT_READ)?;
    assert_eq!(
        nic.refusal(&mix.map, Access::READ_WRITE)?.cause,
        Cause::ReadOnly
    );
    let mr = nic.register(&mix.map, Access::REMOTE_READ)?;
    assert_bytes(&nic.read(mr.remote(0), 2 * PART)?, &bytes);
    Ok(())
}

/// No page lies past the end of a file.
#[guest_test]
fn ordinary_page_that_cannot_be_pinned() -> Result<()> {
    let (nic, mix) = (Nic::open()?, Mix::new(&[None, Some(Kind::Host), None])?);
    let file = File::from(memfd_create("empty", MFdFlags::MFD_CLOEXEC)?);
    mix.map.overlay(2 * PART, &file, 0, PART)?;
    let before = pinned_bytes()?;
    let refusal = nic.refusal(&mix.map, Access::READ_WRITE)?;
    assert_eq!(
        (refusal.cause, refusal.asked),
        (Cause::PinFailed, mix.map.address(2 * PART))
    );
    assert_eq!(pinned_bytes()?, before);

    file.set_len(PART as u64)?;
    Ok(nic.register(&mix.map, Access::READ_WRITE)?.deregister()?)
}

/// Older versions of `ibv_fork_init`, and some middleware, mark each MR's pages `MADV_DONTFORK`,
/// which splits the VMA at its ends.
fn split_by_fork_safety(kind: Kind) -> Result<()> {
    peermem_verbs::enable_fork_safety()?;
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 5 * PAGE)?);
    let vmas = || {
        anyhow::Ok(
            read_text("/proc/self/maps")?
                .lines()
                .filter(|line| line.starts_with("2000"))
                .count(),
        )
    };
    let inner = nic.register_range(&memory.map, PAGE, PAGE, Access::READ_WRITE)?;
    memory.map.advise(PAGE, PAGE, libc::MADV_DONTFORK)?;
    memory.map.advise(3 * PAGE, PAGE, libc::MADV_RANDOM)?;
    assert_eq!(vmas()?, 5);

    let whole = nic.register(&memory.map, Access::READ_WRITE)?;
    in_child(|| Ok(()))?;
    nic.assert_reaches(whole.remote(0), &memory)?;
    assert_bytes(&nic.read(inner.remote(0), PAGE)?, &memory.read(PAGE, PAGE)?);
    Ok(())
}
for_kinds!(split_by_fork_safety: Cma, Host, Sysfs);
