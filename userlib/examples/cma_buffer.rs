// SPDX-License-Identifier: MIT OR Apache-2.0

//! Takes an RDMA write into contiguous memory, then revokes that memory.
//!
//! The peer is a second queue pair on the same NIC.

use std::time::Duration;

use anyhow::{Result, ensure};
use peermem::{Access, Control, Options};
use peermem_verbs::{Buffer, Device, Loopback, ProtectionDomain, Remote, Request, Status};

const MESSAGE: &[u8] = b"straight into CMA";
const LIMIT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let device = Device::open_first()?;
    let domain = ProtectionDomain::new(&device)?;

    let region = Control::open()?.create_cma(16 << 20, Options::default())?;
    let mapping = region.map()?;
    let mr = mapping.register(&domain, Access::READ_WRITE)?;
    println!("registered by the {} route", mr.route());

    let pair = Loopback::new(&domain, &device.port(None, None)?, 1)?;
    let outbox = Buffer::new(&domain, MESSAGE.len())?;
    outbox.write(0, MESSAGE);
    let write = Request::Write {
        from: outbox.local(0, MESSAGE.len()),
        to: Remote {
            address: mr.address(),
            key: mr.rkey(),
        },
    };
    pair.initiator.run(write, LIMIT)?;
    println!(
        "received {:?}",
        String::from_utf8(mapping.to_vec(0, MESSAGE.len())?)?
    );

    region.revoke()?;
    let late = pair
        .initiator
        .run(write, LIMIT)
        .err()
        .and_then(|error| error.status());
    ensure!(
        late == Some(Status::REMOTE_ACCESS),
        "a late write gave {late:?}"
    );
    println!("revoked; the next write was refused");
    Ok(())
}
