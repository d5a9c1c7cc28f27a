// SPDX-License-Identifier: MIT OR Apache-2.0

//! The files, memory, ranges and callers that get no direct I/O.

use super::{contents, filled};
use crate::support::cli::assert_says;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::*;
use peermem::Direction::{Load, Save};
use peermem::{Cause, Options, Rights, sys};
use peermem_harness::guest_test;
use std::fs::File;

#[guest_test(without_peer_rxe, seconds = 300)]
fn file_that_would_be_copied() -> Result<()> {
    let (region, _) = filled(Kind::Host, PAGE)?;
    let save = |file: File| region.direct_io(Save, 0, PAGE, file, 0);
    let in_memory = refused(save(File::create("/tmp/f")?), EOPNOTSUPP, Cause::CachedFile);
    assert_says(in_memory, &["tmpfs", "block device"]);
    refused(
        save(File::create("/dev/null")?),
        EOPNOTSUPP,
        Cause::CachedFile,
    );

    let _disk = Disk::shared()?;
    let volume = Volume::ext4("32M", "data=journal")?;
    let journalled = save(open_direct(volume.path("f"))?);
    assert_says(
        refused(journalled, EOPNOTSUPP, Cause::CachedFile),
        &["ext4", "data=journal"],
    );
    assert_eq!(std::fs::metadata(volume.path("f"))?.len(), 0);
    drop(volume);

    let volume = Volume::ext4("32M", "defaults")?;
    let buffered = save(File::create(volume.path("f"))?);
    assert_says(
        refused(buffered, EOPNOTSUPP, Cause::NotDirect),
        &["O_DIRECT"],
    );
    let part = region.direct_io(Save, 0, 512, open_direct(volume.path("f"))?, 0);
    assert_eq!(refused(part, EINVAL, Cause::UnalignedIo).limit, 4096);
    let directory = region.direct_io(Load, 0, PAGE, File::open(Volume::ROOT)?, 0);
    refused(directory, EOPNOTSUPP, Cause::CachedFile);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn bad_range_memory_or_descriptor() -> Result<()> {
    let (disk, (region, bytes)) = (Disk::shared()?, filled(Kind::Host, 2 * PAGE)?);
    let file = open_direct(&disk.path)?;
    for (offset, length, position, errno, cause) in [
        (100, PAGE, 0, EINVAL, Cause::UnalignedIo),
        (0, 100, 0, EINVAL, Cause::UnalignedIo),
        (0, PAGE, 100, EINVAL, Cause::UnalignedIo),
        (0, 0, 0, EINVAL, Cause::ZeroLength),
        (512, 2 * PAGE, 0, ERANGE, Cause::PastRegion),
        (u64::MAX - 511, PAGE, 0, EOVERFLOW, Cause::Overflow),
        (0, PAGE, (1 << 63) - 512, EOVERFLOW, Cause::Overflow),
    ] {
        refused(
            region.direct_io(Load, offset, length, &file, position),
            errno,
            cause,
        );
    }
    let reader = direct().read(true).open(&disk.path)?;
    refused(
        region.direct_io(Save, 0, PAGE, reader, 0),
        EBADF,
        Cause::BadFile,
    );
    let writer = direct().write(true).open(&disk.path)?;
    refused(
        region.direct_io(Load, 0, PAGE, writer, 0),
        EBADF,
        Cause::BadFile,
    );
    let raw = |handle: &peermem::Handle| {
        let call = sys::peermem_direct_io {
            fd: -1,
            direction: sys::PEERMEM_LOAD,
            length: PAGE as u64,
            ..Default::default()
        };
        sys::call(handle, sys::PEERMEM_DIRECT_IO, call, "load")
    };
    assert_says(
        refused(raw(&region), EBADF, Cause::BadFile),
        &["descriptor -1"],
    );
    assert_bytes(&contents(&region)?, &bytes);

    refused(
        raw(&*Memory::new(Kind::Sysfs, PAGE)?.adopt()?),
        EOPNOTSUPP,
        Cause::Adopted,
    );
    let bar = Memory::create(Kind::Bar, PAGE, Options::default())?;
    let of_bar = bar.direct_io(Save, 0, PAGE, &file, 0);
    assert_says(
        refused(of_bar, EMEDIUMTYPE, Cause::NotCachedRam),
        &["a BAR", "dd"],
    );
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn it_needs_the_right_to_pin_and_that_of_its_direction() -> Result<()> {
    let (disk, (region, _)) = (Disk::shared()?, filled(Kind::Host, PAGE)?);
    let file = open_direct(&disk.path)?;
    let attempt = |rights, direction| region.lend(rights)?.direct_io(direction, 0, PAGE, &file, 0);
    assert_eq!(attempt(Rights::READ, Save)?, PAGE);
    refused(attempt(Rights::READ, Load), EACCES, Cause::NoRight);
    as_user(MEMBER, || {
        let unpinnable = refused(attempt(Rights::READ, Save), EACCES, Cause::NoRight);
        assert_says(unpinnable, &["--allow-pin"]);
        assert_eq!(attempt(Rights::READ | Rights::PIN, Save)?, PAGE);
        refused(
            attempt(Rights::READ | Rights::PIN, Load),
            EACCES,
            Cause::NoRight,
        );
        Ok(())
    })
}
