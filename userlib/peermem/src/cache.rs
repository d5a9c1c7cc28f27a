// SPDX-License-Identifier: MIT OR Apache-2.0

//! A bounded, thread-safe cache of MRs.

mod clock;
mod keys;

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use rustc_hash::FxHashMap;

use crate::error::{During, Failure};
use crate::{Access, Bytes, Memory, Mr, Pd, Request, Result};
use clock::Clock;
use keys::{Keys, WatchedMr};

/// Keeps the MRs of ranges that are registered again and again.
///
/// It caches only within the [`Memory`] that was added to it, whose status word says when an MR
/// has died; nothing hooks `munmap`. An entry matches one exact range and access, so a key never
/// grants more than was asked for. On a driver that reuses keys, as mlx5 does, a key that the cache
/// has let go does not come back from it with other remote rights to the same bytes.
#[derive(Debug)]
pub struct MrCache {
    pd: Pd,
    capacity: usize,
    pinned: bool,
    keys: Keys,
    /// MRs are registered and dropped with this unlocked, so a hit never waits for the kernel.
    table: RwLock<Table>,
}

/// What a cache holds and has done. Hits are not counted, to keep them cheap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// The MRs in the cache now.
    pub entries: usize,
    /// Lookups that registered.
    pub misses: u64,
    /// Entries that were dropped to make room.
    pub evictions: u64,
}

/// An MR from a cache. It stays registered while this exists, even if the cache evicts it.
#[derive(Clone, Debug)]
pub struct CachedMr(Arc<Entry>);

#[derive(Debug)]
struct Entry {
    mr: WatchedMr,
    memory: Memory,
    /// Set by a hit, and cleared when eviction passes the entry over.
    used: AtomicBool,
}

/// Ordered by address first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    address: u64,
    length: u64,
    access: u32,
}

#[derive(Debug, Default)]
struct Table {
    /// By start address. They never overlap.
    memories: BTreeMap<u64, Memory>,
    /// Invariant: each is of the memory in `memories` that contains its key.
    /// The default hash would cost more than the rest of a hit, and the size is bounded whatever the keys.
    entries: FxHashMap<Key, CachedMr>,
    /// The keys of `entries`, in the order that eviction visits them.
    clock: Clock<Key>,
    misses: u64,
    evictions: u64,
}

impl MrCache {
    /// A cache that keeps at most `capacity` MRs.
    pub fn new(pd: impl Into<Pd>, capacity: usize) -> Self {
        Self {
            pd: pd.into(),
            capacity,
            pinned: false,
            keys: Keys::new(capacity),
            table: RwLock::default(),
        }
    }

    /// Registers as [`Request::pinned`] does. A cached MR then holds up the revocation of its region
    /// until [`Self::remove`] has dropped it.
    #[must_use]
    pub fn pinned(self) -> Self {
        Self {
            pinned: true,
            ..self
        }
    }

    /// Lets the cache serve addresses in `memory`, which it keeps mapped until [`Self::remove`].
    ///
    /// Revoked memory at those addresses is forgotten. Adding twice changes nothing.
    pub fn add(&self, memory: impl AsRef<Memory>) -> Result<()> {
        let memory = memory.as_ref();
        let operation = || memory.describe("cache", 0, memory.length());
        memory.handle().check_live().during(operation)?;
        let mut dropped = Vec::new();
        let mut table = self.write();
        let before_end = table
            .memories
            .range(..end(memory))
            .rev()
            .map(|(_, other)| other);
        let overlapping: Vec<_> = before_end
            .take_while(|other| end(other) > memory.address())
            .cloned()
            .collect();
        if let Some(live) = overlapping.iter().find(|other| other.handle().is_live()) {
            if is_same(live, memory) {
                return Ok(());
            }
            let text = format!("it overlaps region {}, which is live", live.handle().id());
            return Err(Failure::new(libc::EEXIST, text).during(operation()));
        }
        for dead in &overlapping {
            table.memories.remove(&dead.address());
            dropped.extend(table.take_entries(dead));
        }
        table.memories.insert(memory.address(), memory.clone());
        drop(table);
        Ok(())
    }

    /// Forgets `memory` and its MRs. Returns whether the cache had it.
    pub fn remove(&self, memory: impl AsRef<Memory>) -> bool {
        let memory = memory.as_ref();
        let mut table = self.write();
        if !table.holds(memory) {
            return false;
        }
        let _dropped = (
            table.take_entries(memory),
            table.memories.remove(&memory.address()),
        );
        drop(table);
        true
    }

    /// A live MR of exactly this range and access. A hit makes no system call.
    ///
    /// Fails with `ENOENT` for a range that no added memory contains, and with `EKEYREVOKED` once
    /// that memory is revoked.
    // A call would add a quarter to the cost of a hit.
    #[inline(always)]
    pub fn get(&self, start: *const u8, length: usize, access: Access) -> Result<CachedMr> {
        let key = Key {
            address: start.addr() as u64,
            length: length as u64,
            access: access.bits(),
        };
        if let Some(entry) = self
            .read()
            .entries
            .get(&key)
            .map(|entry| &entry.0)
            .filter(|entry| entry.memory.handle().page_says_live())
        {
            let entry = Arc::clone(entry);
            entry.used.store(true, Relaxed);
            return Ok(CachedMr(entry));
        }
        self.miss(key)
    }

    #[cold]
    fn miss(&self, key: Key) -> Result<CachedMr> {
        let operation = || format!("get an MR of {} at {:#x}", Bytes(key.length), key.address);
        let memory = self.read().memory_containing(key).cloned().ok_or_else(|| {
            let text = "no memory that was added to the cache contains it; add its mapping, or adopt it first";
            Failure::new(libc::ENOENT, text).during(operation())
        })?;
        if let Err(revoked) = memory.handle().check_live() {
            self.drop_entries(&memory);
            return Err(revoked.during(operation()));
        }
        let offset = (key.address - memory.address()) as usize;
        let (length, access) = (key.length as usize, Access::from_bits_retain(key.access));
        let mr = self.keys.register(key.address, length, access, |access| {
            let request = Request::new(access).range(offset, length);
            let request = if self.pinned {
                request.pinned()
            } else {
                request
            };
            memory.register(&self.pd, request)
        })?;
        let fresh = CachedMr(Arc::new(Entry {
            mr,
            memory,
            used: AtomicBool::new(false),
        }));

        let mut table = self.write();
        table.misses += 1;
        // Meanwhile another thread may have cached the same range, or removed the memory.
        let keep =
            self.capacity > 0 && table.holds(&fresh.0.memory) && !table.entries.contains_key(&key);
        let _evicted = keep.then(|| table.insert(key, fresh.clone(), self.capacity));
        drop(table);
        Ok(fresh)
    }

    /// Only the first lookup in revoked memory has anything to drop, and holds up other threads.
    fn drop_entries(&self, memory: &Memory) {
        if self.read().clock.has_any(keys(memory)) {
            let mut table = self.write();
            let _dropped = table.holds(memory).then(|| table.take_entries(memory));
            drop(table);
        }
    }

    /// What the cache holds and has done.
    pub fn stats(&self) -> CacheStats {
        let table = self.read();
        CacheStats {
            entries: table.entries.len(),
            misses: table.misses,
            evictions: table.evictions,
        }
    }

    #[inline]
    fn read(&self) -> RwLockReadGuard<'_, Table> {
        self.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Table {
    fn holds(&self, memory: &Memory) -> bool {
        self.memories
            .get(&memory.address())
            .is_some_and(|held| is_same(held, memory))
    }

    fn memory_containing(&self, key: Key) -> Option<&Memory> {
        let (_, memory) = self.memories.range(..=key.address).next_back()?;
        (key.address.checked_add(key.length)? <= end(memory)).then_some(memory)
    }

    /// Returns the entry that had to go, for the caller to drop after unlocking.
    fn insert(&mut self, key: Key, entry: CachedMr, capacity: usize) -> Option<CachedMr> {
        let evicted = if self.entries.len() < capacity {
            None
        } else {
            self.evict()
        };
        self.entries.insert(key, entry);
        self.clock.push(key);
        evicted
    }

    /// Takes the oldest entry that is dead, or has had no hit since it was last passed over.
    fn evict(&mut self) -> Option<CachedMr> {
        loop {
            let key = self.clock.pop()?;
            let entry = &self.entries[&key];
            if entry.0.used.swap(false, Relaxed) && entry.is_live() {
                self.clock.push(key);
            } else {
                self.evictions += 1;
                return self.entries.remove(&key);
            }
        }
    }

    /// Takes out the entries of `memory`, for the caller to drop after unlocking.
    fn take_entries(&mut self, memory: &Memory) -> Vec<CachedMr> {
        let taken = self.clock.take(keys(memory));
        taken
            .iter()
            .filter_map(|key| self.entries.remove(key))
            .collect()
    }
}

/// The keys that start in `memory`.
fn keys(memory: &Memory) -> Range<Key> {
    let least = |address| Key {
        address,
        length: 0,
        access: 0,
    };
    least(memory.address())..least(end(memory))
}

fn end(memory: &Memory) -> u64 {
    memory.address() + memory.length() as u64
}

fn is_same(one: &Memory, other: &Memory) -> bool {
    one.address() == other.address() && one.handle().id() == other.handle().id()
}

impl CachedMr {
    /// Turns this into one pointer, such as a work request's id can carry.
    #[inline]
    pub fn into_raw(self) -> *const () {
        Arc::into_raw(self.0).cast()
    }

    /// Undoes [`Self::into_raw`].
    ///
    /// # Safety
    ///
    /// `raw` must come from that call, and the result may be dropped only once for each such call.
    #[inline]
    pub unsafe fn from_raw(raw: *const ()) -> Self {
        // SAFETY: The caller passes on the reference that `into_raw` gave up.
        Self(unsafe { Arc::from_raw(raw.cast()) })
    }

    /// Whether its memory is still live. This makes no system call.
    #[inline]
    pub fn is_live(&self) -> bool {
        self.0.memory.handle().is_live()
    }
}

impl Deref for CachedMr {
    type Target = Mr;

    #[inline]
    fn deref(&self) -> &Mr {
        &self.0.mr
    }
}
