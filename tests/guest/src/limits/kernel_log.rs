// SPDX-License-Identifier: MIT OR Apache-2.0

//! Nothing that a user can repeat through the module makes any part of the kernel log each time.

use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Cause, Control, Options};
use peermem_harness::{Means, guest_test, has};
use peermem_verbs::Access;

const ROUNDS: usize = 50;

#[guest_test(kernels = [Distro])]
fn user_cannot_flood_it() -> Result<()> {
    let (cgroup, bar) = (Cgroup::new()?, Memory::new(Kind::Sysfs, PAGE)?);
    cgroup.limit(8 * MIB)?;
    // Or the request would never reach CMA's allocator.
    let _share = Parameter::set("cma_share_percent", "200")?;
    let (too_much, log) = (free_cma()? + MIB as u64, KernelLog::follow()?);
    in_child(|| {
        cgroup.join()?;
        as_user(MEMBER, || {
            let (control, nic, options) = (Control::open()?, Nic::open()?, Options::default());
            for _ in 0..ROUNDS {
                // The page allocator and CMA log their failures unless they are told not to.
                let cma = control.create_cma(too_much, options);
                match has(Means::Cma) {
                    true => refused(cma, Errno::ENOSPC, Cause::CmaExhausted),
                    false => refused(cma, Errno::ENOMEDIUM, Cause::NoCma),
                };
                let host = control.create_host(16 * MIB as u64, options);
                refused(host, Errno::ENOMEM, Cause::HostExhausted);

                let memory = Memory::new(Kind::Host, PAGE)?;
                let mr = nic.register(&memory.map, Access::READ_WRITE)?;
                memory.region().revoke()?;
                nic.assert_dead(mr.remote(0));
                memory.map.assert_raises_sigbus();
                assert_eq!(
                    nic.refusal(&memory.map, Access::NONE)?.cause,
                    Cause::Revoked
                );

                let map = Mmap::shared(&bar.file, bar.file_offset, PAGE)?;
                let mr = nic.register(&map, Access::READ_WRITE)?;
                drop(map);
                nic.assert_dead(mr.remote(0));
            }
            Ok(())
        })
    })?;
    // Soft-RoCE reports each failed verb, on any memory, but limits the rate.
    let mut lines = log.lines()?;
    lines.retain(|line| !line.contains(";rxe0: ") && !line.contains("callbacks suppressed"));
    assert!(lines.is_empty(), "{}", lines.concat());
    Ok(())
}
