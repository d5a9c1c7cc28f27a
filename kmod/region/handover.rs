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
        maintenance::{Target, STEP},
        task,
    },
};
use kernel::sync::Arc;

impl Region {
    /// Whether [`Self::sync`] has anything to do.
    pub(crate) fn needs_sync(&self) -> bool {
        self.status().users.incoherent != 0
    }

    /// `offsets` may lie in a ring. A revocation waits for one step at most.
    pub(crate) fn sync(&self, offsets: Extent, target: Target) -> Outcome {
        if self.needs_sync() {
            for step in self.steps(offsets) {
                task::pause_point()?;
                let done = self.anchor().while_open(|| self.maintain(step, target));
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

    fn maintain(&self, step: Extent, target: Target) -> Outcome {
        Ok(self
            .commons
            .caches
            .hand_over(&self.frames()?, step, target)?)
    }

    /// For callers that cannot take the anchor's lock. The frames are held during each step, so one
    /// that a revocation overtakes touches nobody else's memory.
    fn maintain_all(&self, offsets: Extent, target: Target) -> Outcome {
        self.steps(offsets)
            .try_for_each(|step| self.maintain(step, target))
    }
}

/// Goes with one mapping for such a device. It may be dropped in an MMU notifier, and never holds the
/// region last.
pub(crate) struct Handover {
    region: Arc<Region>,
    offsets: Extent,
    device_writes: bool,
}

impl Handover {
    pub(crate) fn new(region: &Arc<Region>, offsets: Extent, writable: bool) -> Outcome<Self> {
        region.count_incoherent(1);
        // Whoever still finds that no sync is needed has made its writes before the ones below.
        arch::flush_writes();
        let mut this = Self {
            region: region.clone(),
            offsets,
            device_writes: false,
        };
        region.maintain_all(offsets, Target::Device)?;
        this.device_writes = writable;
        Ok(this)
    }
}

impl Drop for Handover {
    fn drop(&mut self) {
        if self.device_writes {
            // It fails once the revocation has begun.
            let _ = self.region.maintain_all(self.offsets, Target::Cpu);
        }
        self.region.count_incoherent(-1);
    }
}
