// SPDX-License-Identifier: MIT OR Apache-2.0

//! Moving bytes by system calls: through a handle, and to a disk.

use crate::bench::Bench;
use crate::case::{Kind, MIB, Verb};
use crate::memory::{Mmap, fresh_bytes, memfd};
use crate::meter::Figure;
use anyhow::{Context, Result, ensure};
use nix::libc::O_DIRECT;
use peermem::Direction;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

const RECORDING: usize = 64 * MIB;

/// `read` and `write` move all of what `view` shows.
fn read_or_write(
    bench: &Bench,
    (verb, view): (Verb, Mmap),
    read: impl Fn(&mut [u8]) -> Result<()>,
    write: impl Fn(&[u8]) -> Result<()>,
) -> Result<Figure> {
    let mut buffer = fresh_bytes(view.length());
    view.set_bytes(&fresh_bytes(view.length()));
    let figure = bench.meter.repeat(1, || match verb {
        Verb::Write => write(&buffer),
        _ => read(&mut buffer),
    })?;
    view.check_at(0, &buffer).map(|()| figure)
}

pub fn handle(bench: &Bench, verb: Verb, size: usize) -> Result<Figure> {
    let region = bench.region(Kind::Pages, size)?;
    read_or_write(
        bench,
        (verb, Mmap::shared(&region, size)?),
        |buffer| Ok(region.read_at(0, buffer)?),
        |bytes| Ok(region.write_at(0, bytes)?),
    )
}

pub fn plain_file(bench: &Bench, verb: Verb, size: usize) -> Result<Figure> {
    let file = memfd(size)?;
    read_or_write(
        bench,
        (verb, Mmap::shared(&file, size)?),
        |buffer| Ok(file.read_exact_at(buffer, 0)?),
        |bytes| Ok(file.write_all_at(bytes, 0)?),
    )
}

/// Saves a region, or else ordinary memory by `pwrite`.
pub fn record(bench: &Bench, kind: Kind) -> Result<Figure> {
    let path = bench.hardware.disk.as_ref().context("it needs --disk")?;
    let mut options = File::options();
    let disk = options
        .read(true)
        .write(true)
        .custom_flags(O_DIRECT)
        .open(path)?;
    let region = (kind != Kind::Huge)
        .then(|| bench.region(kind, RECORDING))
        .transpose()?;
    let memory = match &region {
        Some(region) => Mmap::shared(region, RECORDING),
        None => bench.map(kind, RECORDING),
    }?;
    let bytes = fresh_bytes(RECORDING);
    memory.set_bytes(&bytes);
    let save = || {
        let saved = match &region {
            Some(region) => region.direct_io(Direction::Save, 0, RECORDING, &disk, 0)?,
            None => {
                // SAFETY: It is ordinary memory, which nothing changes meanwhile.
                let all = unsafe { std::slice::from_raw_parts(memory.as_ptr(), RECORDING) };
                disk.write_at(all, 0)?
            }
        };
        ensure!(saved == RECORDING, "the disk took {saved} bytes");
        Ok(())
    };
    let figure = bench.meter.median(|| bench.meter.without_waits(1, save))?;
    let mut saved = vec![0; RECORDING];
    File::open(path)?.read_exact_at(&mut saved, 0)?;
    ensure!(saved == bytes, "the wrong bytes were saved");
    Ok(figure)
}
