// SPDX-License-Identifier: MIT OR Apache-2.0

//! Checks what libfabric's cache keeps under `peermem run`. It prints `registered` once it has cached
//! the published region NAME, which the caller must then revoke.

use anyhow::{Result, bail, ensure};
use nix::unistd::getuid;
use peermem::{Control, Options, Region, State};
use peermem_fabric::Domain;
use std::time::{Duration, Instant};
use std::{fs, thread};

const LENGTH: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(60);

fn threads() -> Result<usize> {
    Ok(fs::read_dir("/proc/self/task")?.count())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [address, name] = &arguments[..] else {
        bail!("usage: peermem-fabric-cache IP-ADDRESS NAME");
    };
    let domain = Domain::open(address)?;
    // SAFETY: nothing is transferred.
    let key_at = |start| unsafe { domain.register(start, LENGTH) }.map(|mr| mr.key());

    let (ordinary, before) = (vec![1; LENGTH].leak().as_mut_ptr(), threads()?);
    let ordinary_key = key_at(ordinary)?;
    ensure!(threads()? == before, "ordinary memory got a thread");

    let published = Region::open(name)?.map()?;
    let key = key_at(published.as_ptr())?;
    ensure!(key_at(published.as_ptr())? == key, "a region is not cached");
    ensure!(threads()? == before + 1, "a region got no thread");
    println!("registered");

    // libfabric empties its cache when a registration fails, so that must come last.
    let is_dead = |start, kept| {
        let is_kept = key_at(ordinary)? == kept;
        ensure!(is_kept, "ordinary memory has left the cache");
        Ok(key_at(start).is_err())
    };
    let began = Instant::now();
    loop {
        let is_live = published.handle().status().state == State::Live;
        thread::sleep(Duration::from_millis(300));
        if !is_live && is_dead(published.as_ptr(), ordinary_key)? {
            break;
        }
        ensure!(began.elapsed() < PATIENCE, "the cache keeps a dead MR");
    }
    // The cache closes what it has dropped when it is next used, which also ends a pin.
    let reason = published.handle().wait(Some(PATIENCE))?;
    ensure!(reason.is_some(), "the revocation has not ended");

    // A process's own revoke leaves no moment in which the MR comes back.
    for _ in (0..20).filter(|_| getuid().is_root()) {
        let region = Control::open()?.create_host(LENGTH as u64, Options::default())?;
        let (mapping, kept) = (region.map()?, key_at(ordinary)?);
        key_at(mapping.as_ptr())?;
        region.revoke()?;
        ensure!(is_dead(mapping.as_ptr(), kept)?, "a dead MR came back");
    }
    Ok(())
}
