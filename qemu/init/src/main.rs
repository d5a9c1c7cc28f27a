// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's first process: assembles the root, brings up the NIC, and serves the host.

mod agent;
mod host;
mod process;
mod root;
mod system;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::wait::wait;
use nix::unistd::{ForkResult, fork};
use peermem_harness::protocol::message::{Event, Request, receive};
use std::io::BufReader;

/// A failure here panics the kernel, which ends the boot with the reason on the console.
fn main() -> Result<()> {
    ensure!(std::process::id() == 1, "this program is a guest's init");
    root::prepare_initramfs()?;

    let port = agent::open_port()?;
    let mut requests = BufReader::new(port.try_clone()?);
    let host = host::Host::new(port);
    host.tell(&Event::Booted);
    let Request::Setup(setup) = receive(&mut requests)? else {
        bail!("the host sent no setup");
    };
    root::switch(&setup).context("assembling the root")?;
    system::furnish(&setup)?;

    // Reaping orphans would steal the exit statuses of the agent's children, so it is a
    // process of its own.
    // SAFETY: No second thread has been started.
    match unsafe { fork() }? {
        ForkResult::Child => agent::serve(requests, host, &setup),
        ForkResult::Parent { child } => {
            while wait()?.pid() != Some(child) {}
            bail!("the agent died")
        }
    }
}
