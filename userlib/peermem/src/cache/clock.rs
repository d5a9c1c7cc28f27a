// SPDX-License-Identifier: MIT OR Apache-2.0

//! The order in which eviction visits a cache's keys.

use std::collections::BTreeMap;
use std::ops::Range;

/// A queue from which a range of keys can be taken without a look at the others.
#[derive(Debug)]
pub struct Clock<K> {
    /// Invariant: each of the two maps is the inverse of the other.
    by_turn: BTreeMap<u64, K>,
    by_key: BTreeMap<K, u64>,
    last_turn: u64,
}

impl<K> Default for Clock<K> {
    fn default() -> Self {
        Self {
            by_turn: BTreeMap::new(),
            by_key: BTreeMap::new(),
            last_turn: 0,
        }
    }
}

impl<K: Copy + Ord> Clock<K> {
    /// `key` must not be in the queue.
    pub fn push(&mut self, key: K) {
        self.last_turn += 1;
        self.by_turn.insert(self.last_turn, key);
        self.by_key.insert(key, self.last_turn);
    }

    pub fn pop(&mut self) -> Option<K> {
        let (_, key) = self.by_turn.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }

    pub fn has_any(&self, keys: Range<K>) -> bool {
        self.by_key.range(keys).next().is_some()
    }

    pub fn take(&mut self, keys: Range<K>) -> Vec<K> {
        let taken: Vec<_> = self.by_key.range(keys).map(|(&key, _)| key).collect();
        for turn in taken.iter().filter_map(|key| self.by_key.remove(key)) {
            self.by_turn.remove(&turn);
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::{cell::Cell, cmp::Ordering};

    thread_local!(static COMPARISONS: Cell<u32> = const { Cell::new(0) });

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Counted(u32);

    impl Ord for Counted {
        fn cmp(&self, other: &Self) -> Ordering {
            COMPARISONS.set(COMPARISONS.get() + 1);
            self.0.cmp(&other.0)
        }
    }

    impl PartialOrd for Counted {
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            Some(self.cmp(other))
        }
    }

    #[test]
    fn taking_a_range_looks_at_few_other_keys() {
        let mut clock = Clock::default();
        (0..100_000).rev().for_each(|key| clock.push(Counted(key)));
        let range = || Counted(99_997)..Counted(99_999);
        COMPARISONS.set(0);
        assert!(clock.has_any(range()));
        assert_eq!(clock.take(range()), [99_997, 99_998].map(Counted));
        assert!(!clock.has_any(range()));
        assert!(COMPARISONS.get() < 1000, "{}", COMPARISONS.get());
        assert_eq!(
            [clock.pop(), clock.pop()],
            [99_999, 99_996].map(|key| Some(Counted(key)))
        );
    }
}
