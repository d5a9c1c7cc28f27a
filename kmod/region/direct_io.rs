// SPDX-License-Identifier: GPL-2.0

//! Moving a range of a region to or from a file, with no copy.
//!
//! A frozen file system, a throttled disk or a stopped server can stall that for ever. So a transfer
//! pins the region, and no revocation waits for it.

use super::{
    held::Held,
    holders::{Listener, Reach},
    owned::Region,
    subscription::Subscription,
};
use crate::{
    extent::Extent,
    refusal::{self, Outcome},
    sys::{
        dma::cache_sync::Target,
        fs::direct::{DirectFile, Direction},
        memory::cache::Cache,
        task,
    },
};
use kernel::sync::Arc;

/// A forced revocation or a SIGKILL is noticed between two steps.
const STEP: u64 = 16 << 20;

impl Region {
    pub(crate) fn check_has_pages(&self) -> Outcome {
        match self.memory.is_ram() && self.memory.cache == Cache::WriteBack {
            true => Ok(()),
            false => Err(refusal::NOT_CACHED_RAM.of(self.source as u32)),
        }
    }

    /// Returns how many bytes it has moved. An error after the first cuts that short, and the next call
    /// reports it. `may_write` is the caller's right to the region.
    pub(crate) fn direct_io(
        this: &Arc<Self>,
        offsets: Extent,
        (file, position): (&DirectFile, u64),
        may_write: bool,
    ) -> Outcome<u64> {
        this.check_has_pages()?;
        this.check_contains(offsets, false)?;
        let block_size = u64::from(file.block_size);
        let mut numbers = [offsets.start(), offsets.length(), position].into_iter();
        if let Some(odd) = numbers.find(|number| number.checked_rem(block_size) != Some(0)) {
            return Err(refusal::UNALIGNED_IO.of(odd).against(block_size));
        }
        let end = position.checked_add(offsets.length());
        if end.is_none_or(|end| i64::try_from(end).is_err()) {
            return Err(refusal::OVERFLOW.of(offsets.length()).against(position));
        }

        let reach = Reach::new(offsets, file.direction == Direction::Load, None);
        let _pin = Subscription::new(Held::Region(this.clone()), Listener::Transfer, Some(reach))?;
        let mut done = 0u64;
        for step in offsets.cut_at_multiples(STEP) {
            let moved = match this.move_step(step, file, position.saturating_add(done), may_write) {
                Err(refusal) if done == 0 => return Err(refusal),
                moved => moved.unwrap_or(0),
            };
            done = done.saturating_add(moved);
            if moved != step.length() {
                break;
            }
        }
        Ok(done)
    }

    /// The disk may see the CPU's caches, where the device that fills or reads the region does not.
    fn move_step(
        &self,
        step: Extent,
        file: &DirectFile,
        position: u64,
        may_write: bool,
    ) -> Outcome<u64> {
        task::pause_point()?;
        let frames = self.lend_pages()?;
        match file.direction {
            Direction::Save => {
                self.sync(
                    step,
                    if may_write {
                        Target::Cpu
                    } else {
                        Target::Device
                    },
                )?;
                Ok(file.transfer(&frames, step, position)?)
            }
            Direction::Load => {
                let moved = file.transfer(&frames, step, position)?;
                // The bytes have moved, even if a revocation has begun since.
                _ = self.sync(step, Target::Device);
                Ok(moved)
            }
        }
    }
}
