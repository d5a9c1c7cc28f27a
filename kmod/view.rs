// SPDX-License-Identifier: GPL-2.0

//! The kernel's own mappings of memory that is not RAM.

use crate::{
    extent::Extent,
    memory::ExtentList,
    refusal::{self, Outcome},
    sys::{
        charged,
        iomem::{Cache, IoMapping},
        task,
    },
};
use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, SpinLock},
};

/// The start and the length of a physical range, and the cache mode that was asked for.
type Key = (u64, u64, Cache);

struct Entry {
    mapping: IoMapping,
    shares: usize,
}

/// All mappings that some view uses. Views of the same range share one, because each `ioremap`
/// compares itself with every other that overlaps it.
#[pin_data]
pub(crate) struct Remappings {
    #[pin]
    entries: SpinLock<RBTree<Key, Entry>>,
}

impl Remappings {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let remappings = pin_init!(Self {
            entries <- new_spinlock!(RBTree::new(), "peermem remappings"),
        });
        Arc::pin_init(remappings, GFP_KERNEL)
    }
}

/// Keeps one entry of [`Remappings`]. It may be dropped in an MMU notifier.
struct Share {
    table: Arc<Remappings>,
    key: Key,
    address: u64,
    cache: Cache,
}

impl Share {
    fn new(table: &Arc<Remappings>, extent: Extent, wanted: Cache) -> Result<Self> {
        let key = (extent.start(), extent.length(), wanted);
        let join = |entries: &mut RBTree<Key, Entry>| {
            let entry = entries.get_mut(&key)?;
            entry.shares = entry.shares.saturating_add(1);
            Some(Self {
                table: table.clone(),
                key,
                address: entry.mapping.address(),
                cache: entry.mapping.cache(),
            })
        };
        if let Some(share) = join(&mut table.entries.lock()) {
            return Ok(share);
        }
        let mapping = IoMapping::new(extent.start(), extent.length(), wanted).ok_or(ENOMEM)?;
        let node = RBTreeNodeReservation::new(charged())?;
        // If someone else was faster, `mapping` is dropped after the lock.
        let mut entries = table.entries.lock();
        if entries.get(&key).is_none() {
            entries.insert(node.into_node(key, Entry { mapping, shares: 0 }));
        }
        join(&mut entries).ok_or(ENOMEM)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut entries = self.table.entries.lock();
        let Some(entry) = entries.get_mut(&self.key) else {
            return;
        };
        entry.shares = entry.shares.saturating_sub(1);
        let unused = (entry.shares == 0).then(|| entries.remove_node(&self.key));
        // Unmapping sleeps.
        drop(entries);
        drop(unused);
    }
}

/// Kernel addresses for all of one region.
pub(crate) struct KernelView {
    /// At the same offsets as the physical extents.
    pub(crate) addresses: ExtentList,
    /// What was obtained, which is not always what was asked for.
    pub(crate) cache: Cache,
    _shares: KVVec<Share>,
}

impl KernelView {
    pub(crate) fn new(
        table: &Arc<Remappings>,
        physical: &ExtentList,
        wanted: Cache,
    ) -> Outcome<Self> {
        let mut shares = KVVec::with_capacity(physical.count(), charged())?;
        let mut addresses = ExtentList::default();
        let mut obtained = None;
        for extent in physical.iter() {
            task::pause_point()?;
            let share = Share::new(table, extent, wanted)?;
            if *obtained.get_or_insert(share.cache) != share.cache {
                return Err(refusal::CACHE_CONFLICT);
            }
            addresses.push(share.address, extent.length())?;
            shares.push(share, charged())?;
        }
        Ok(Self {
            addresses,
            cache: obtained.unwrap_or(wanted),
            _shares: shares,
        })
    }
}
