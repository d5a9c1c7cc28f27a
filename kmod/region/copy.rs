// SPDX-License-Identifier: GPL-2.0

//! Copies between a region and a process's buffer, which fail where a mapping would raise `SIGBUS`.
//!
//! The process's buffer can stall in a fault for as long as its owner likes, and may lie in this
//! very region. So the bytes pass through a buffer of the kernel, and the process's side is touched
//! under no lock.

use super::owned::Region;
use crate::{
    allocation::charged,
    extent::Extent,
    refusal::Outcome,
    sys::{dma::cache_sync::Target, memory::view::KernelView, task},
};
use kernel::{
    prelude::*,
    uaccess::{UserSliceReader, UserSliceWriter},
};

/// A revocation waits for one step at most.
const STEP: usize = 64 << 10;

impl Region {
    /// Returns how many bytes it copied from `offset` to `out`.
    pub(crate) fn read(&self, offset: u64, mut out: UserSliceWriter) -> Result<usize> {
        self.in_steps(offset, out.len(), |offsets, buffer| {
            self.read_step(offsets, buffer)?;
            out.write_slice(buffer)
        })
    }

    /// Returns how many bytes it copied from `data` to `offset`.
    pub(crate) fn write(&self, offset: u64, mut data: UserSliceReader) -> Result<usize> {
        let wanted = data.len();
        let written = self.in_steps(offset, wanted, |offsets, buffer| {
            data.read_slice(buffer)?;
            self.write_step(offsets, buffer)
        })?;
        if written == 0 && wanted != 0 {
            return Err(ENOSPC);
        }
        Ok(written)
    }

    pub(super) fn read_step(&self, offsets: Extent, buffer: &mut [u8]) -> Result {
        self.with_view(|view| {
            if !self.needs_sync() {
                view.read(offsets.start(), buffer);
                return Ok(());
            }
            // A sync for the CPU would let a reader discard what others write.
            self.maintain(offsets, Target::Device)?;
            view.read_past_caches(offsets.start(), buffer)
        })
    }

    pub(super) fn write_step(&self, offsets: Extent, buffer: &[u8]) -> Result {
        let sync = |target| match self.needs_sync() {
            true => self.maintain(offsets, target),
            false => Ok(()),
        };
        self.with_view(|view| {
            // A stale line that is written in part would undo the rest of a device's write.
            sync(Target::Cpu)?;
            view.write(offsets.start(), buffer)?;
            sync(Target::Device)
        })
    }

    /// An error after the first step cuts the count short; the next call reports it.
    fn in_steps(
        &self,
        offset: u64,
        wanted: usize,
        mut step: impl FnMut(Extent, &mut [u8]) -> Result,
    ) -> Result<usize> {
        self.check_usable()?;
        let end = offset.saturating_add(wanted as u64).min(self.length);
        let Some(all) = Extent::between(offset, end) else {
            return Ok(0);
        };
        let mut buffer = KVVec::from_elem(0, STEP.min(all.length() as usize), charged())?;
        for offsets in all.cut_at_multiples(STEP as u64) {
            let part = buffer.get_mut(..offsets.length() as usize).ok_or(EINVAL)?;
            match task::pause_point().and_then(|()| step(offsets, part)) {
                Ok(()) => {}
                Err(error) if offsets.start() == offset => return Err(error),
                Err(_) => return Ok(offsets.start().abs_diff(offset) as usize),
            }
        }
        Ok(all.length() as usize)
    }

    /// A revocation waits for `access`.
    fn with_view(&self, access: impl FnOnce(&KernelView) -> Outcome) -> Result {
        let done = self
            .cpu_access()
            .while_open(|| self.kernel_view().and_then(|view| access(&view)));
        Ok(done.ok_or(EKEYREVOKED)??)
    }
}
