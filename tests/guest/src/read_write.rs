// SPDX-License-Identifier: MIT OR Apache-2.0

//! `read`, `write` and their kin on handles and nodes.

mod buffers;

use crate::support::cli::Names;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags};
use nix::sys::uio::{preadv, pwritev};
use peermem::sys::{self, PEERMEM_STATUS_OFFSET};
use peermem::{BarRange, Cause, Control, Options, Permissions, Region, Rights};
use peermem_harness::device::{BAR, SPARE};
use peermem_harness::{guest_test, host};
use peermem_verbs::Access;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

/// Several of the steps in which the module copies, and a part of one.
const LENGTH: usize = 224 * KIB;
const NODE: &str = "/dev/peermem-copied";

fn publish(region: &Region) -> Result<Names> {
    region.publish("copied", Permissions::default())?;
    Ok(Names)
}

fn open_node(read: bool, write: bool) -> std::io::Result<File> {
    File::options().read(read).write(write).open(NODE)
}

fn as_file(handle: impl AsFd) -> Result<File> {
    Ok(handle.as_fd().try_clone_to_owned()?.into())
}

/// One `pread`, which may be cut short.
fn read_at(file: &File, offset: usize, length: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let count = file.read_at(&mut bytes, offset as u64)?;
    bytes.truncate(count);
    Ok(bytes)
}

fn agree_with_rdma(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let _names = publish(memory.region())?;
    for file in [&memory.file, &open_node(true, true)?] {
        let mut expected = pattern(fastrand::u64(..), LENGTH);
        nic.write(mr.remote(0), &expected)?;
        for (offset, length) in [
            (0, LENGTH),
            (1, 1),
            (3, 7),
            (PAGE - 1, 2),
            (64 * KIB - 5, 64 * KIB + 11),
            (LENGTH - 1, 1),
        ] {
            let part = &mut expected[offset..][..length];
            assert_bytes(&read_at(file, offset, length)?, part);
            fastrand::fill(part);
            assert_eq!(file.write_at(part, offset as u64)?, length);
        }
        assert_bytes(&nic.read(mr.remote(0), LENGTH)?, &expected);
        assert_bytes(&memory.contents()?, &expected);
    }
    Ok(())
}
for_kinds!(agree_with_rdma: Bar, Cma, Host);

fn follow_the_position(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, 3 * PAGE)?;
    let _names = publish(memory.region())?;
    for mut file in [&memory.file, &open_node(true, true)?] {
        let bytes = pattern(fastrand::u64(..), 3 * PAGE);
        let parts = [&bytes[100..101], &[], &bytes[101..]].map(IoSlice::new);
        assert_eq!(file.write(&bytes[..100])?, 100);
        assert_eq!(file.write_vectored(&parts)?, bytes.len() - 100);
        assert_bytes(&memory.contents()?, &bytes);

        file.seek(SeekFrom::Start(7))?;
        let (mut head, mut tail) = ([0; 5], [0; PAGE]);
        let mut parts = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)];
        assert_eq!(file.read_vectored(&mut parts)?, 5 + PAGE);
        assert_bytes(&[&*parts[0], &*parts[1]].concat(), &bytes[7..][..5 + PAGE]);

        // The positional forms leave it where it is.
        let marks = [b"one", b"two"].map(|mark| IoSlice::new(mark));
        assert_eq!(pwritev(file, &marks, 1)?, 6);
        assert_eq!(preadv(file, &mut parts[..1], 2)?, 5);
        assert_eq!(&head, b"netwo");
        let mut rest = Vec::new();
        file.read_to_end(&mut rest)?;
        assert_bytes(&rest, &bytes[12 + PAGE..]);
    }
    Ok(())
}
for_kinds!(follow_the_position: Bar, Host; without_peer_rxe);

#[guest_test(without_peer_rxe)]
fn cross_the_seams_of_scattered_ranges() -> Result<()> {
    let offsets = [9, 1, 4].map(|page| (page * PAGE) as u64);
    let ranges = offsets.map(|offset| BarRange::new(offset, PAGE as u64));
    let mut expected = pattern(0, 11 * PAGE);
    host::write(BAR, 0, &expected)?;
    let file = as_file(Control::open()?.create_bar(pci::bar(BAR), &ranges, Options::default())?)?;

    let bytes = pattern(1, 3 * PAGE);
    for (at, part) in [(0, &bytes[..1]), (1, &bytes[1..])] {
        assert_eq!(file.write_at(part, at)?, part.len());
    }
    for (offset, page) in offsets.iter().zip(bytes.chunks(PAGE)) {
        expected[*offset as usize..][..PAGE].copy_from_slice(page);
    }
    assert_bytes(&host::read(BAR, 0, expected.len())?, &expected);
    assert_bytes(&read_at(&file, 1, 3 * PAGE)?, &bytes[1..]);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn stop_at_the_end() -> Result<()> {
    let (memory, around) = (
        Memory::new(Kind::Bar, PAGE)?,
        Memory::new(Kind::Sysfs, 2 * PAGE)?,
    );
    let (file, mut expected) = (&memory.file, around.fill(0)?);
    assert_bytes(&read_at(file, PAGE - 3, 10)?, &expected[PAGE - 3..PAGE]);
    assert_eq!(file.write_at(b"too long", PAGE as u64 - 3)?, 3);
    expected[PAGE - 3..PAGE].copy_from_slice(b"too");

    let status = PEERMEM_STATUS_OFFSET as usize;
    for offset in [PAGE, PAGE + 1, 1 << 32, status, i64::MAX as usize - 8] {
        assert_bytes(&read_at(file, offset, 8)?, &[]);
        assert_errno(file.write_at(b"past", offset as u64), Errno::ENOSPC);
    }
    assert_errno(read_at(file, usize::MAX, 8), Errno::EINVAL);
    assert_errno(file.write_at(b"wraps", i64::MAX as u64), Errno::EINVAL);
    assert_eq!((file.write_at(&[], 0)?, file.read_at(&mut [], 0)?), (0, 0));
    assert_bytes(&around.contents()?, &expected);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn obey_the_rights() -> Result<()> {
    let memory = Memory::new(Kind::Bar, PAGE)?;
    let (bytes, names) = (memory.fill(0)?, publish(memory.region())?);
    let assert_only_reads = |file: File, errno| {
        assert_errno(file.write_at(b"no", 0), errno);
        assert_bytes(&read_at(&file, 0, PAGE)?, &bytes);
        anyhow::Ok(())
    };
    assert_only_reads(open_node(true, false)?, Errno::EBADF)?;
    assert_only_reads(as_file(memory.region().lend(Rights::READ)?)?, Errno::EBADF)?;
    drop(names);

    let read_only = Memory::create(Kind::Bar, PAGE, Options::default().read_only())?;
    let _names = publish(&read_only)?;
    assert_only_reads(as_file(&read_only)?, Errno::EBADF)?;
    assert_only_reads(open_node(true, true)?, Errno::EACCES)?;
    assert_errno(open_node(false, true), Errno::EACCES);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn write_only_handle_can_do_nothing_else() -> Result<()> {
    let memory = Memory::new(Kind::Host, PAGE)?;
    let _names = publish(memory.region())?;
    let file = open_node(false, true)?;
    let info = sys::peermem_info::default();
    let info = sys::call(&file, sys::PEERMEM_GET_INFO, info, "describe it")?;
    assert_eq!(info.out_rights, sys::PEERMEM_RIGHT_WRITE);
    assert_eq!(file.write_at(b"blind", 9)?, 5);
    assert_eq!(memory.read(9, 5)?, b"blind");

    assert_errno(read_at(&file, 0, 1), Errno::EBADF);
    for protection in [ProtFlags::PROT_WRITE, ProtFlags::PROT_NONE] {
        let map = Mmap::new(&file, 0, PAGE, protection, MapFlags::MAP_SHARED);
        assert_eq!(map.err(), Some(Errno::EACCES));
    }
    let export = sys::peermem_export::default();
    let export = sys::call(&file, sys::PEERMEM_EXPORT, export, "export it");
    refused(export, Errno::EACCES, Cause::NoRight);
    let lend = |rights: Rights| {
        let argument = sys::peermem_lend {
            rights: rights.bits(),
            ..Default::default()
        };
        sys::call(&file, sys::PEERMEM_LEND, argument, "lend it")
    };
    for rights in [Rights::READ, Rights::READ | Rights::WRITE] {
        refused(lend(rights), Errno::EACCES, Cause::NoRight);
    }
    refused(lend(Rights::WRITE), Errno::EOPNOTSUPP, Cause::UnknownValue);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn serve_dd() -> Result<()> {
    const IMAGE: &str = "/tmp/region.image";
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let (_names, bytes) = (publish(memory.region())?, memory.fill(0)?);
    let dd = |from, to| run(&["dd", &format!("if={from}"), &format!("of={to}"), "bs=5000"]);
    dd(NODE, IMAGE)?;
    assert_bytes(&std::fs::read(IMAGE)?, &bytes);
    memory.fill(1)?;
    dd(IMAGE, NODE)?;
    assert_bytes(&memory.contents()?, &bytes);
    Ok(std::fs::remove_file(IMAGE)?)
}

#[track_caller]
fn assert_both_fail(file: &File, errno: Errno) {
    assert_errno(read_at(file, 0, 8), errno);
    assert_errno(file.write_at(b"no", 0), errno);
}

#[guest_test(without_peer_rxe)]
fn are_refused_for_an_adopted_range() -> Result<()> {
    let memory = Memory::new(Kind::Sysfs, PAGE)?;
    let bytes = memory.fill(0)?;
    assert_both_fail(&as_file(&*memory.adopt()?)?, Errno::EOPNOTSUPP);
    assert_bytes(&memory.contents()?, &bytes);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn fail_once_the_device_was_off() -> Result<()> {
    let memory = Memory::on(Kind::Bar, SPARE, 0, PAGE)?;
    let (bytes, off) = (memory.fill(0)?, pci::DecodingOff::new(SPARE)?);
    assert_errno(memory.file.write_at(b"no", 0), Errno::EHOSTDOWN);
    drop(off);
    assert_both_fail(&memory.file, Errno::EKEYREVOKED);
    assert_bytes(&memory.contents()?, &bytes);
    Ok(())
}

fn fail_after_a_revoke(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, PAGE)?;
    let _names = publish(memory.region())?;
    let node = open_node(true, true)?;
    memory.region().revoke()?;
    for file in [&memory.file, &node, &open_node(true, true)?] {
        assert_both_fail(file, Errno::EKEYREVOKED);
    }
    Ok(())
}
for_kinds!(fail_after_a_revoke: Bar, Cma, Host; without_peer_rxe);

/// The count of a call that a revoke may have overtaken.
fn count_before_revoke(result: std::io::Result<usize>) -> usize {
    result.unwrap_or_else(|error| {
        assert_eq!(error.raw_os_error(), Some(libc::EKEYREVOKED));
        0
    })
}

/// The revoker wipes the BAR at once through another mapping, so that a late byte shows.
#[guest_test(seconds = 300, without_peer_rxe)]
fn no_write_lands_after_a_revoke() -> Result<()> {
    let (witness, bytes) = (Memory::new(Kind::Sysfs, LENGTH)?, pattern(0, LENGTH));
    let zeros = vec![0; LENGTH];
    Duel::repeat(100, |duel| {
        let memory = Memory::new(Kind::Bar, LENGTH)?;
        let (written, revoked) = duel.run(
            || memory.file.write_at(&bytes, 0),
            || {
                let revoked = memory.region().revoke();
                // Backwards, to get ahead of a write that goes on.
                for at in (0..LENGTH).step_by(PAGE).rev() {
                    witness.map.write(at, &zeros[..PAGE]);
                }
                revoked
            },
        );
        revoked?;
        assert_bytes(&witness.map.read(0, LENGTH), &zeros);
        Ok(count_before_revoke(written) == LENGTH)
    })
}

/// The revoker at once hands the memory to a new owner, whose bytes must not be read.
fn no_read_outlives_a_revoke(kind: Kind) -> Result<()> {
    let (ours, theirs) = (pattern(0, LENGTH), pattern(1, LENGTH));
    Duel::repeat(100, |duel| {
        let (memory, mut found) = (Memory::new(kind, LENGTH)?, vec![0; LENGTH]);
        memory.map.write(0, &ours);
        let (read, heir) = duel.run(
            || memory.file.read_at(&mut found, 0),
            || {
                memory.region().revoke()?;
                Memory::new(kind, LENGTH).inspect(|heir| heir.map.write(0, &theirs))
            },
        );
        heir?;
        let count = count_before_revoke(read);
        assert_bytes(&found[..count], &ours[..count]);
        assert_bytes(&found[count..], &vec![0; LENGTH - count]);
        Ok(count == LENGTH)
    })
}
for_kinds!(no_read_outlives_a_revoke: Bar, Host; seconds = 300, without_peer_rxe);
