// SPDX-License-Identifier: GPL-2.0

//! The module's counters.

use kernel::sync::atomic::{Atomic, Relaxed};

pub(crate) struct Counter(Atomic<u64>);

pub(crate) static REGIONS: Counter = Counter::new();
pub(crate) static MRS: Counter = Counter::new();
pub(crate) static DMABUFS: Counter = Counter::new();
pub(crate) static MAPPINGS: Counter = Counter::new();
pub(crate) static CMA_BYTES: Counter = Counter::new();
pub(crate) static HOST_BYTES: Counter = Counter::new();
pub(crate) static TOTAL_REGISTRATIONS: Counter = Counter::new();

impl Counter {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts up for good, and returns the new value.
    pub(crate) fn bump(&self) -> u64 {
        self.0.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Counts `amount` until the result is dropped.
    pub(crate) fn hold<N: Copy + Into<u64>>(&'static self, amount: N) -> Counted<N> {
        self.0.add(amount.into(), Relaxed);
        Counted(self, amount)
    }
}

/// An amount that takes no room, since each MR holds two.
#[derive(Clone, Copy)]
pub(crate) struct One;

impl From<One> for u64 {
    fn from(_: One) -> Self {
        1
    }
}

pub(crate) struct Counted<N: Copy + Into<u64> = One>(&'static Counter, N);

impl<N: Copy + Into<u64>> Drop for Counted<N> {
    fn drop(&mut self) {
        let Self(counter, amount) = self;
        counter.0.fetch_sub((*amount).into(), Relaxed);
    }
}
