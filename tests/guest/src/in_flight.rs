// SPDX-License-Identifier: MIT OR Apache-2.0

//! A revocation waits for an access that has begun. A copy is too quick to be met by chance, so a
//! test module holds up one of soft-RoCE's. `revocation::nic_failures` holds up the ConnectX.

use crate::support::*;
use anyhow::Result;
use peermem_verbs::Access;
use std::thread;

const PARAMETERS: &str = "/sys/module/slow_copy/parameters";

/// The module, loaded until drop.
struct SlowCopy {
    _module: KernelModule,
}

impl SlowCopy {
    fn load() -> Result<Self> {
        KernelModule::load("slow_copy", &[]).map(|_module| Self { _module })
    }

    fn is_holding(&self) -> Result<bool> {
        Ok(read_text(format!("{PARAMETERS}/holding"))? == "Y")
    }

    fn release_in_a_second(&self) -> Result<()> {
        write_text(format!("{PARAMETERS}/release_after_ms"), "1000")
    }
}

fn revocation_waits_for_a_copy(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, PAGE)?);
    let adopted = (kind == Kind::Sysfs && on_dmabuf_route()).then(|| memory.adopt());
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let (peer, target, bytes) = (nic.sibling(), mr.remote(0), pattern(1, 64));
    memory.fill(0)?;
    let slow = SlowCopy::load()?;
    thread::scope(|scope| {
        let sent = &bytes;
        let write = scope.spawn(move || peer.write(target, sent));
        wait_until("the copy has begun", || slow.is_holding())?;
        slow.release_in_a_second()?;
        match (kind, adopted) {
            (_, Some(adopted)) => adopted?.revoke()?,
            (Kind::Sysfs, _) => memory.map.unmap(0, PAGE)?,
            _ => memory.region().revoke()?,
        }
        assert!(!slow.is_holding()?, "it returned in the middle of the copy");
        assert_bytes(&memory.read(0, bytes.len())?, &bytes);
        anyhow::Ok(write.join().expect("the peer panicked")?)
    })?;
    nic.assert_dead(target);
    Ok(())
}
// The debug kernel has no kprobes.
for_kinds!(revocation_waits_for_a_copy: Bar, Sysfs; both_routes, kernels = [Distro]);
