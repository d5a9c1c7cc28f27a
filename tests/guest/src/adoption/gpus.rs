// SPDX-License-Identifier: MIT OR Apache-2.0

//! A GPU's mappings are left to that GPU's own peer client.

use crate::support::pci::Binding;
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Cause, Control};
use peermem_harness::device::SPARE;
use peermem_harness::{guest_test, host};
use peermem_verbs::Access;

#[guest_test]
fn are_declined_quietly_unless_adopted_by_ioctl() -> Result<()> {
    let (nic, control) = (Nic::open()?, Control::open()?);
    // Under its own name it would have the same node.
    drop(KernelModule::load("vendor_driver", &[])?);
    for name in ["amdgpu", "nvidia"] {
        let words = [("vendor_driver", name)];
        let _module = KernelModule::load_reworded(name, "vendor_driver", &words, "")?;
        let (_binding, (file, offset)) = (Binding::new(SPARE, name)?, Vendor::Bar.open(0)?);
        let (map, before) = (Mmap::shared(file, offset, PAGE)?, control.module()?);

        let error = nic.register(&map, Access::READ_WRITE).err();
        assert_eq!(error.and_then(|error| error.errno()), Some(libc::EFAULT));
        let after = control.module()?;
        assert_eq!(
            (after.total_refusals, after.regions),
            (before.total_refusals, 0)
        );
        refused(map.export(0, PAGE), Errno::EMEDIUMTYPE, Cause::GpuMapping);

        let (_adopted, bytes) = (map.adopt(0, PAGE)?, pattern(fastrand::u64(..), PAGE));
        let mr = nic.register(&map, Access::READ_WRITE)?;
        nic.write(mr.remote(0), &bytes)?;
        assert_bytes(&host::read(SPARE, 0, PAGE)?, &bytes);
    }
    Ok(())
}
