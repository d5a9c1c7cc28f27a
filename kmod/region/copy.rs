// SPDX-License-Identifier: GPL-2.0

//! Copies between a region and a process's buffer, which fail where a mapping would raise `SIGBUS`.
//!
//! The process's buffer can stall in a fault for as long as its owner likes, and may lie in this
//! very region. So no fault is taken under a lock. Cached RAM is copied straight as far as the buffer
//! is present, and all else passes through a buffer of the kernel.

use super::owned::Region;
use crate::{
    extent::Extent,
    refusal::Outcome,
    sys::{
        dma::cache_sync::Target,
        memory::{user, view::KernelView},
        task,
    },
};
use kernel::{prelude::*, uaccess::UserSlice};

/// A revocation waits for one step at most.
const STEP: u64 = 64 << 10;

impl Region {
    /// Returns how many bytes it copied at `offset`. An error after the first cuts that short, and the
    /// next call reports it.
    pub(crate) fn copy(
        &self,
        offset: u64,
        user: UserPtr,
        wanted: usize,
        writes: bool,
    ) -> Result<usize> {
        self.check_usable()?;
        if writes && wanted != 0 && offset >= self.length {
            return Err(ENOSPC);
        }
        let end = offset.saturating_add(wanted as u64).min(self.length);
        let (mut at, mut buffer) = (offset, KVVec::new());
        while let Some(step) = Extent::between(at, end.min((at | (STEP - 1)).saturating_add(1))) {
            let user = user.wrapping_byte_add(at.abs_diff(offset) as usize);
            let copied = match self.copy_straight(step, user, writes) {
                0 => self.copy_through(&mut buffer, step, user, writes),
                count => Ok(count),
            };
            match copied {
                Ok(count) => at = at.saturating_add(count),
                Err(error) if at == offset => return Err(error),
                Err(_) => break,
            }
            if at == end || task::pause_point().is_err() {
                break;
            }
        }
        Ok(at.abs_diff(offset) as usize)
    }

    fn copy_straight(&self, step: Extent, user: UserPtr, writes: bool) -> u64 {
        if self.check_has_pages().is_err() {
            return 0;
        }
        let copy = |frames: &_| match self.is_live_and_coherent() {
            true => user::copy_present(frames, step, user, writes),
            false => 0,
        };
        self.cpu_access().while_open(copy).unwrap_or(0)
    }

    fn copy_through(
        &self,
        buffer: &mut KVVec<u8>,
        step: Extent,
        user: UserPtr,
        writes: bool,
    ) -> Result<u64> {
        let length = step.length() as usize;
        if buffer.len() < length {
            *buffer = user::zeroed_buffer(length)?;
        }
        let bytes = buffer.get_mut(..length).ok_or(EINVAL)?;
        let user = UserSlice::new(user, length);
        if writes {
            user.reader().read_slice(bytes)?;
            self.write_step(step, bytes)?;
        } else {
            self.read_step(step, bytes)?;
            user.writer().write_slice(bytes)?;
        }
        Ok(step.length())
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

    /// A revocation waits for `access`.
    fn with_view(&self, access: impl FnOnce(&KernelView) -> Outcome) -> Result {
        let done = self
            .cpu_access()
            .while_open(|_| self.kernel_view().and_then(|view| access(&view)));
        Ok(done.ok_or(EKEYREVOKED)??)
    }
}
