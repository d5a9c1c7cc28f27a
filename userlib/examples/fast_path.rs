// SPDX-License-Identifier: MIT OR Apache-2.0

//! What middleware does for each request: grant one slot of a buffer, and end the grant after.
//!
//! The client is a second queue pair on the same NIC.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use peermem::{Access, Control, MrCache, Options, WindowPool};
use peermem_verbs::{Buffer, Device, Local, Loopback, ProtectionDomain, Remote, Request};

const SLOT: usize = 4096;
/// A region is whole pages, and no machine has larger ones than these.
const LARGEST_PAGE: usize = 64 << 10;
const REQUESTS: usize = 8;
const LIMIT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let device = Device::open_first()?;
    let domain = ProtectionDomain::new(&device)?;
    let pair = Loopback::new(&domain, &device.port(None, None)?, 8)?;
    let (server, client) = (&pair.target, &pair.initiator);
    let scratch = Buffer::new(&domain, SLOT)?;

    // The first slot holds the server's messages, and each request gets one of the others.
    let length = ((1 + REQUESTS) * SLOT).next_multiple_of(LARGEST_PAGE);
    let memory = Control::open()?
        .create_host(length as u64, Options::default())?
        .map()?;
    let mr = memory.register(&domain, Access::LOCAL_WRITE | Access::MW_BIND)?;
    let mut windows = WindowPool::new(server, Arc::new(mr), 2)?;
    let cache = MrCache::new(&domain, 16);
    cache.add(&memory)?;

    for request in 1..=REQUESTS {
        let mailbox = cache.get(memory.as_ptr(), SLOT, Access::LOCAL_WRITE)?;
        let message = Local {
            address: mailbox.address(),
            length: 4,
            key: mailbox.lkey(),
        };
        client.post_receive(0, scratch.local(0, 4))?;
        server.post_receive(0, message)?;

        // The SEND that carries the key goes right behind the bind.
        let window = windows.bind(request * SLOT, SLOT, Access::REMOTE_WRITE)?;
        memory.write(0, &window.rkey.to_be_bytes())?;
        windows.post(None)?;
        server.run(Request::Send { from: message }, LIMIT)?;

        client.receives().wait(LIMIT)?.ok()?;
        let key = u32::from_be_bytes(scratch.read(0, 4).as_slice().try_into()?);
        scratch.write(0, &[request as u8; SLOT]);
        let to = Remote {
            address: window.address,
            key,
        };
        client.run(
            Request::Write {
                from: scratch.local(0, SLOT),
                to,
            },
            LIMIT,
        )?;
        client.run(
            Request::SendWithInvalidate {
                from: scratch.local(0, 4),
                key,
            },
            LIMIT,
        )?;

        let reply = server.receives().wait(LIMIT)?.ok()?;
        windows.release(
            reply
                .invalidated_key
                .context("the client kept its window")?,
        )?;
        ensure!(memory.to_vec(request * SLOT, SLOT)? == [request as u8; SLOT]);
    }
    println!(
        "{REQUESTS} requests used 2 windows and {} cached MR",
        cache.stats().misses
    );
    Ok(())
}
