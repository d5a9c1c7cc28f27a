// SPDX-License-Identifier: GPL-2.0

//! Handing cached RAM over between the CPU and devices that do not see its caches.
//!
//! The CPU gets it by discarding cache lines, which can lose writes. So that is done only for someone
//! who may write, and only while the region is live.

use super::owned::Region;
use crate::{
    extent::Extent,
    refusal::Outcome,
    sys::{
        arch,
        dma::cache_sync::{Target, STEP},
        memory::frames::Frames,
        task,
    },
};

impl Region {
    /// Whether [`Self::sync`] has anything to do.
    pub(crate) fn needs_sync(&self) -> bool {
        self.status().needs_sync
    }

    /// `offsets` may lie in a ring. A revocation waits for one step at most.
    pub(crate) fn sync(&self, offsets: Extent, target: Target) -> Outcome {
        if self.needs_sync() {
            for step in self.steps(offsets) {
                task::pause_point()?;
                let done = self
                    .cpu_access()
                    .while_open(|_| self.maintain(step, target));
                done.unwrap_or(Ok(()))?;
            }
        }
        self.check_live()
    }

    fn steps(&self, offsets: Extent) -> impl Iterator<Item = Extent> + '_ {
        let laps = offsets.cut_at_multiples(self.length);
        laps.filter_map(|lap| lap.moved_to(lap.start().checked_rem(self.length)?))
            .flat_map(|lap| lap.cut_at_multiples(STEP))
    }

    pub(super) fn maintain(&self, step: Extent, target: Target) -> Outcome {
        Ok(self
            .services
            .caches
            .hand_over(&self.frames()?, step, target)?)
    }

    /// Goes with each mapping for such a device. Its end needs no sync, which could only discard what
    /// the CPU writes at that moment.
    ///
    /// The caller cannot take the lock of the CPU's access. It holds the frames, so a step that a
    /// revocation overtakes touches nobody else's memory.
    pub(super) fn sync_for_new_device(&self, frames: &Frames, offsets: Extent) -> Outcome {
        self.set_needs_sync();
        // Whoever still finds that no sync is needed has made its writes before the ones below.
        arch::flush_writes();
        let sync = |step| self.services.caches.hand_over(frames, step, Target::Device);
        Ok(self.steps(offsets).try_for_each(sync)?)
    }
}
