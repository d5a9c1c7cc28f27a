// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reaching a region's mapping through `/proc/PID/mem`, as a debugger does.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::EIO;
use nix::sys::mman::ProtFlags;
use peermem_harness::guest_test;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const LENGTH: usize = 4 * PAGE;

fn own_memory() -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .open("/proc/self/mem")
}

fn peek(address: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let count = own_memory()?.read_at(&mut bytes, address)?;
    bytes.truncate(count);
    Ok(bytes)
}

for_kinds!(read_and_write_until_the_revoke: Bar, Cma, Host; without_peer_rxe);
fn read_and_write_until_the_revoke(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, LENGTH)?;
    let (map, mut bytes) = (&memory.map, memory.fill(1)?);
    assert_bytes(&peek(map.address(3), LENGTH - 3)?, &bytes[3..]);
    own_memory()?.write_all_at(b"debugger", map.address(PAGE - 3))?;
    bytes[PAGE - 3..][..8].copy_from_slice(b"debugger");
    assert_bytes(&memory.contents()?, &bytes);

    memory.region().revoke()?;
    assert_errno(peek(map.address(0), 8), EIO);
    assert_errno(own_memory()?.write_at(b"late", map.address(0)), EIO);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn mapping_bounds_what_is_reached() -> Result<()> {
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let (map, bytes) = (&memory.map, memory.fill(2)?);
    let part = Mmap::shared(memory.region(), PAGE as u64, PAGE)?;
    assert_bytes(
        &peek(part.address(PAGE - 4), 8)?,
        &bytes[2 * PAGE - 4..][..4],
    );

    map.protect(PAGE, PAGE, ProtFlags::PROT_READ)?;
    map.protect(2 * PAGE, PAGE, ProtFlags::PROT_NONE)?;
    assert_bytes(&peek(map.address(PAGE), 8)?, &bytes[PAGE..][..8]);
    assert_errno(peek(map.address(2 * PAGE), 8), EIO);
    assert_errno(own_memory()?.write_at(b"poke", map.address(PAGE)), EIO);
    let across = [&bytes[PAGE - 2..PAGE], b"poke"].concat();
    assert_eq!(own_memory()?.write_at(&across, map.address(PAGE - 2))?, 2);
    assert_bytes(
        &Mmap::shared(memory.region(), 0, LENGTH)?.read(0, LENGTH),
        &bytes,
    );
    Ok(())
}
