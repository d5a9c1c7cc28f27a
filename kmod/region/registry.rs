// SPDX-License-Identifier: GPL-2.0

//! Every region and adopted range that has a holder.

use super::{
    holders::Listener,
    quota::{Charge, Resource},
    revocable::{Draft, LockClass, RevocableMemory},
    revocation::Mode,
    services::RegionServices,
    status::Reason,
};
use crate::{
    address::PhysAddr,
    allocation::charged,
    counters::Counter,
    extent::Extent,
    refusal::Outcome,
    sys::{task, trace},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
};

/// Bounds how long a search keeps the lock from those who make or release a region.
const MOST_SKIPPED: usize = 128;

#[pin_data]
pub(crate) struct Registry {
    /// A leaf lock, but for the spinlock of an entry.
    #[pin]
    all: Mutex<RBTree<u64, Arc<RevocableMemory>>>,
    last_id: Counter,
    pub(crate) services: Arc<RegionServices>,
}

impl Registry {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let registry = try_pin_init!(Self {
            all <- new_mutex!(RBTree::new(), "peermem registry"),
            last_id: Counter::new(),
            services: RegionServices::new()?,
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<RevocableMemory>> {
        self.all.lock().get(&id).cloned()
    }

    /// Those with a greater id, in order. No lock is held between the steps.
    pub(crate) fn after(&self, id: u64) -> impl Iterator<Item = Arc<RevocableMemory>> + '_ {
        self.skipping(id, |_| false)
    }

    /// As [`Self::after`], less most of those that have no byte of `other`.
    pub(crate) fn near(
        &self,
        id: u64,
        other: &RevocableMemory,
    ) -> impl Iterator<Item = Arc<RevocableMemory>> + '_ {
        let own = bounds(other);
        self.skipping(id, move |it| {
            own.zip(bounds(it)).is_some_and(|(a, b)| !a.overlaps(b))
        })
    }

    /// `is_useless` runs under the lock, which is far cheaper than a step. Some slip through.
    fn skipping<'a>(
        &'a self,
        id: u64,
        is_useless: impl Fn(&RevocableMemory) -> bool + 'a,
    ) -> impl Iterator<Item = Arc<RevocableMemory>> + 'a {
        let next = move |id: u64| {
            task::reschedule();
            let mut all = self.all.lock();
            let mut cursor = all.cursor_lower_bound_mut(&id.checked_add(1)?)?;
            for _ in 0..MOST_SKIPPED {
                if !is_useless(cursor.current().1) {
                    break;
                }
                cursor = cursor.move_next()?;
            }
            Some(cursor.current().1.clone())
        };
        core::iter::successors(next(id), move |revocable| next(revocable.id))
    }
}

/// A range around all of its bytes, if its description tells one.
fn bounds(revocable: &RevocableMemory) -> Option<Extent<PhysAddr>> {
    match revocable.extent_count {
        1 => Extent::new(revocable.first_address?, revocable.length),
        _ => Some(revocable.memory.bar()?.span),
    }
}

/// Keeps memory live and in the registry. Dropping it gives the memory back, which can sleep.
pub(super) struct Listing {
    pub(super) revocable: Arc<RevocableMemory>,
    registry: Arc<Registry>,
    _charge: Charge,
}

impl Listing {
    /// `own_mappings` ends the mappings that the module itself makes of the memory, if it makes any.
    pub(super) fn new(
        registry: &Arc<Registry>,
        draft: Draft,
        class: LockClass,
        own_mappings: Option<Listener>,
    ) -> Outcome<Self> {
        registry.services.withheld.check(&draft.memory)?;
        let charge = registry.services.charge(Resource::Regions, 1)?;
        let revocable =
            RevocableMemory::new(&registry.services, registry.last_id.bump(), draft, class)?;
        if let Some(listener) = own_mappings {
            revocable.subscribe(listener, None)?;
        }
        let node = RBTreeNode::new(revocable.id, revocable.clone(), charged())?;
        registry.all.lock().insert(node);
        Ok(Self {
            revocable,
            registry: registry.clone(),
            _charge: charge,
        })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        _ = self.revocable.revoke(Reason::Released, Mode::Force);
        let node = self.registry.all.lock().remove_node(&self.revocable.id);
        drop(node);
        trace::release(self.revocable.id);
    }
}
