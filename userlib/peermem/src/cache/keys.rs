// SPDX-License-Identifier: MIT OR Apache-2.0

//! Keeps a key that a cache has let go from coming back with other rights to the same bytes.
//!
//! mlx5 gives the next MR the key of the last one that was deregistered, and a peer may still have
//! it. So where that could happen, the keys that are next in line are first looked at, through MRs
//! that no peer can use.

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::clock::Clock;
use crate::{Access, Mr, Result};

/// The keys to remember, beyond some for each entry. Only a driver that makes fresh keys, and so
/// needs none remembered, goes through that many.
const SPARE_KEYS: usize = 4096;
const KEYS_PER_ENTRY: usize = 4;

/// What a peer can do with a key.
#[derive(Clone, Debug)]
struct Grant {
    rights: Access,
    bytes: Range<u64>,
}

impl Grant {
    fn new(address: u64, length: usize, access: Access) -> Self {
        Self {
            rights: access.remote(),
            bytes: address..address + length as u64,
        }
    }
}

/// Past grants, as one span for each set of rights. That errs on the safe side, in bounded space.
#[derive(Debug, Default)]
struct Grants(Vec<Grant>);

impl Grants {
    fn add(&mut self, new: &Grant) {
        match self.0.iter_mut().find(|old| old.rights == new.rights) {
            Some(Grant { bytes, .. }) => {
                *bytes = bytes.start.min(new.bytes.start)..bytes.end.max(new.bytes.end);
            }
            None => self.0.push(new.clone()),
        }
    }

    /// Fewer rights clash too. Otherwise each key would in time have been a reader's, and ever
    /// more keys would have to be passed over.
    fn clash_with(&self, new: &Grant) -> bool {
        let overlaps = |old: &Range<u64>| old.start < new.bytes.end && new.bytes.start < old.end;
        let clashes = |old: &Grant| old.rights != new.rights && overlaps(&old.bytes);
        !new.rights.is_empty() && self.0.iter().any(clashes)
    }
}

#[derive(Debug, Default)]
struct History {
    of_all_keys: Grants,
    of_key: HashMap<u64, Grants>,
    /// The keys of `of_key`, in the order in which they were last let go.
    order: Clock<u64>,
    limit: usize,
}

impl History {
    fn record(&mut self, rkey: u32, grant: &Grant) {
        if grant.rights.is_empty() {
            return;
        }
        let key = u64::from(rkey);
        self.of_all_keys.add(grant);
        self.of_key.entry(key).or_default().add(grant);
        self.order.take(key..key + 1);
        self.order.push(key);
        if self.of_key.len() > self.limit {
            self.order.pop().and_then(|key| self.of_key.remove(&key));
        }
    }

    fn forbids(&self, rkey: u32, grant: &Grant) -> bool {
        let past = self.of_key.get(&rkey.into());
        past.is_some_and(|past| past.clash_with(grant))
    }
}

/// Makes and drops the MRs of one cache, one at a time, so that the next key stays the next.
#[derive(Clone, Debug)]
pub struct Keys(Arc<Mutex<History>>);

impl Keys {
    /// For a cache of `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        let limit = capacity.saturating_mul(KEYS_PER_ENTRY);
        Self(Arc::new(Mutex::new(History {
            limit: limit.saturating_add(SPARE_KEYS),
            ..History::default()
        })))
    }

    /// Calls `register`, which makes an MR of the given range, until that has `access` and a key
    /// that no peer knows as another.
    pub fn register(
        &self,
        address: u64,
        length: usize,
        access: Access,
        register: impl Fn(Access) -> Result<Mr>,
    ) -> Result<WatchedMr> {
        let grant = Grant::new(address, length, access);
        let history = self.lock();
        // Holding a key makes the driver offer another.
        let mut passed_over = Vec::new();
        let mut next_allowed = |access| loop {
            match register(access) {
                Ok(mr) if history.forbids(mr.rkey(), &grant) => passed_over.push(mr),
                outcome => break outcome,
            }
        };
        if history.of_all_keys.clash_with(&grant) {
            drop(next_allowed(access.difference(grant.rights))?);
        }
        // This takes the key just dropped, unless somebody else's MR came or went in between.
        let mr = ManuallyDrop::new(next_allowed(access)?);
        let keys = self.clone();
        Ok(WatchedMr { mr, keys })
    }

    fn lock(&self) -> MutexGuard<'_, History> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An MR whose key is remembered when it is dropped.
#[derive(Debug)]
pub struct WatchedMr {
    mr: ManuallyDrop<Mr>,
    keys: Keys,
}

impl Deref for WatchedMr {
    type Target = Mr;

    #[inline]
    fn deref(&self) -> &Mr {
        &self.mr
    }
}

impl Drop for WatchedMr {
    fn drop(&mut self) {
        let grant = Grant::new(self.address(), self.length(), self.access());
        let mut history = self.keys.lock();
        history.record(self.mr.rkey(), &grant);
        // SAFETY: The MR is not used again. It goes here, so that the lock is still held.
        unsafe { ManuallyDrop::drop(&mut self.mr) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(limit: usize) -> History {
        History {
            limit,
            ..History::default()
        }
    }

    #[test]
    fn key_is_forbidden_only_other_remote_rights_to_its_own_bytes() {
        let mut history = history(8);
        history.record(7, &Grant::new(100, 10, Access::REMOTE_READ));
        history.record(8, &Grant::new(100, 10, Access::LOCAL_WRITE));
        let forbids = |key, address, access| history.forbids(key, &Grant::new(address, 10, access));
        assert!(forbids(7, 91, Access::READ_WRITE) && forbids(7, 109, Access::READ_WRITE));
        assert!(!forbids(7, 90, Access::READ_WRITE) && !forbids(7, 110, Access::READ_WRITE));
        assert!(!forbids(7, 100, Access::REMOTE_READ | Access::LOCAL_WRITE));
        assert!(!forbids(7, 100, Access::LOCAL_WRITE));
        assert!(!forbids(8, 100, Access::READ_WRITE));
    }

    #[test]
    fn key_in_use_keeps_its_whole_past_while_others_are_forgotten() {
        let mut history = history(2);
        let read = |address| Grant::new(address, 10, Access::REMOTE_READ);
        for key in 0..100 {
            history.record(u32::MAX, &read(u64::from(key) * 10));
            history.record(key, &read(0));
        }
        let write = Grant::new(0, 1, Access::READ_WRITE);
        assert!(history.forbids(u32::MAX, &write) && history.forbids(99, &write));
        assert_eq!(history.of_key.len(), 2);
    }
}
