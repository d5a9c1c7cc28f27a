// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pooled memory windows.

use crate::bench::{Bench, completion};
use crate::case::{Kind, PAGE};
use crate::meter::Figure;
use anyhow::{Result, ensure};
use peermem::{Access, WindowPool};
use peermem_verbs::{Buffer, Remote, Request, Status};
use std::sync::Arc;

const BATCH: usize = 16;

/// Binds a batch and waits for it, then invalidates it and waits again.
pub fn bind_and_invalidate(bench: &Bench) -> Result<Figure> {
    let pair = bench.connect()?;
    let mapping = bench.region(Kind::Cma, BATCH * PAGE)?.map()?;
    let mr = mapping.register(&bench.domain, Access::LOCAL_WRITE | Access::MW_BIND)?;
    let mut pool = WindowPool::new(&pair.target, Arc::new(mr), BATCH)?;
    let post_and_wait = |pool: &mut WindowPool| -> Result<()> {
        pool.post(Some(0))?;
        completion(pair.target.sends())?.ok()?;
        Ok(())
    };

    let figure = bench.meter.repeat(BATCH, || {
        let mut keys = [0; BATCH];
        for (index, key) in keys.iter_mut().enumerate() {
            *key = pool.bind(index * PAGE, PAGE, Access::REMOTE_WRITE)?.rkey;
        }
        post_and_wait(&mut pool)?;
        keys.iter().try_for_each(|&key| pool.invalidate(key))?;
        post_and_wait(&mut pool)
    })?;

    // The same two steps must really open and close a window.
    let buffer = Buffer::new(&bench.domain, 1)?;
    buffer.write(0, b"w");
    let window = pool.bind(0, PAGE, Access::REMOTE_WRITE)?;
    let write = || -> Result<Status> {
        let (address, key) = (window.address, window.rkey);
        let (from, to) = (buffer.local(0, 1), Remote { address, key });
        pair.initiator.post(0, Request::Write { from, to })?;
        Ok(completion(pair.initiator.sends())?.status)
    };
    post_and_wait(&mut pool)?;
    let is_open = write()? == Status::SUCCESS && mapping.to_vec(0, 1)? == b"w";
    ensure!(is_open, "a bound window took no WRITE");
    pool.invalidate(window.rkey)?;
    post_and_wait(&mut pool)?;
    let is_closed = write()? == Status::REMOTE_ACCESS;
    ensure!(is_closed, "an invalidated window refused no WRITE");
    Ok(figure)
}
