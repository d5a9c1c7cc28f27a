// SPDX-License-Identifier: MIT OR Apache-2.0

//! Handing cached RAM over between the CPU and devices that do not see its caches.

use crate::error::{During, Failure};
use crate::{Mapping, Memory, Result, Rights, abi, arch, ioctl};

impl Mapping {
    /// Call it after the CPU has written these bytes, and before a device reads or writes them.
    ///
    /// It makes no system call while every device that has the region is coherent.
    pub fn sync_for_device(&self, offset: usize, length: usize) -> Result<()> {
        self.sync(offset, length, abi::PEERMEM_SYNC_FOR_DEVICE)
    }

    /// Call it after a device has written these bytes, and before the CPU uses them. It can discard
    /// what the CPU writes there meanwhile, and so needs the write right.
    ///
    /// It makes no system call while every device that has the region is coherent.
    pub fn sync_for_cpu(&self, offset: usize, length: usize) -> Result<()> {
        self.sync(offset, length, abi::PEERMEM_SYNC_FOR_CPU)
    }
}

impl Memory {
    /// `target` is an `enum peermem_sync_for`.
    #[doc(hidden)]
    pub fn sync(&self, offset: usize, length: usize, target: u32) -> Result<()> {
        let steps = || -> Result<(), Failure> {
            let handle = self.handle();
            self.part(offset, length, false)?;
            // Also where nothing would be done, so that a program finds out on any machine.
            if target == abi::PEERMEM_SYNC_FOR_CPU {
                handle.check_rights(Rights::WRITE)?;
            }
            // A device that is given the memory after the look below gets these writes from the module.
            arch::drain_writes();
            if length == 0 || !handle.needs_sync() {
                return Ok(());
            }
            let argument = abi::peermem_sync {
                header: ioctl::flags(abi::PEERMEM_SYNC_RING),
                offset: self.offset() + offset as u64,
                length: length as u64,
                target,
                reserved: 0,
            };
            ioctl::call(handle, abi::PEERMEM_SYNC, argument).map(drop)
        };
        steps().during(|| self.describe("sync", offset, length))
    }
}
