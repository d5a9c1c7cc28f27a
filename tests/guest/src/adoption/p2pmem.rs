// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory of an NVMe controller, as its own driver hands it out.

use crate::support::pci::Binding;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Cause, Reason, Source};
use peermem_harness::device::NVME;
use peermem_harness::guest_test;
use peermem_verbs::Access;

const LENGTH: usize = 16 * PAGE;

fn allocate() -> Result<Mmap> {
    const FILE: &str = "p2pmem/allocate";
    wait_until("the driver offers its memory", || {
        Ok(NVME.sysfs().join(FILE).exists())
    })?;
    Ok(Mmap::shared(pci::open(NVME, FILE)?, 0, LENGTH)?)
}

#[guest_test(kernels = [Distro], needs = [P2pCheck])]
fn registers_until_it_is_unmapped_or_unbound() -> Result<()> {
    let (nic, binding) = (Nic::open()?, Binding::new(NVME, "nvme")?);
    let (first, second) = (allocate()?, allocate()?);
    let adopted = second.adopt(0, LENGTH)?;
    assert_eq!(
        (adopted.source(), adopted.info()?.bar),
        (Source::AdoptedBar, Some(pci::bar(NVME)))
    );
    let mrs = [
        nic.register(&first, Access::READ_WRITE)?,
        nic.register(&second, Access::READ_WRITE)?,
    ];
    for (seed, (map, mr)) in (0..).zip([&first, &second].into_iter().zip(&mrs)) {
        nic.write(mr.remote(0), &pattern(seed, LENGTH))?;
        assert_bytes(&map.read(0, LENGTH), &pattern(seed, LENGTH));
    }
    // Unlike a resource file's, these pages go to the next user, so no export may outlive the mapping.
    refused(first.export(0, LENGTH), Errno::EOPNOTSUPP, Cause::Adopted);

    drop(first);
    nic.assert_dead(mrs[0].remote(0));
    assert_live(&adopted)?;
    drop(binding);
    assert_revoked(&adopted, Reason::DriverUnbound)?;
    nic.assert_dead(mrs[1].remote(0));
    Ok(())
}
