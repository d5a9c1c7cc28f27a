// SPDX-License-Identifier: GPL-2.0

//! Every region that has a holder, and what regions share.

use super::{
    quota::{Charge, Ledger},
    Draft, Held, Log, Region, Resource,
};
use crate::{
    counters::Counter,
    refusal::Outcome,
    sys::{anchor::AnchorFs, charged},
    view::Remappings,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
};

#[pin_data]
pub(crate) struct Registry {
    /// A leaf lock, but for the `state` of a region.
    #[pin]
    regions: Mutex<RBTree<u64, Arc<Region>>>,
    last_id: Counter,
    ledger: Arc<Ledger>,
    pub(super) anchors: Arc<AnchorFs>,
    pub(crate) remappings: Arc<Remappings>,
    #[pin]
    pub(crate) revocations: Log,
    #[pin]
    pub(crate) refusals: Log,
}

impl Registry {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let registry = try_pin_init!(Self {
            regions <- new_mutex!(RBTree::new(), "peermem registry"),
            last_id: Counter::new(),
            ledger: Ledger::new()?,
            anchors: AnchorFs::new()?,
            remappings: Remappings::new()?,
            revocations <- Log::new(),
            refusals <- Log::new(),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    /// Takes `amount` out of the caller's quota, until the result is dropped.
    pub(crate) fn charge(&self, resource: Resource, amount: u64) -> Outcome<Charge> {
        Charge::new(&self.ledger, resource, amount)
    }

    pub(crate) fn create(this: &Arc<Self>, draft: Draft) -> Outcome<Arc<Held>> {
        let charge = this.charge(Resource::Regions, 1)?;
        let (region, watch) = Region::create(this, this.last_id.bump(), draft)?;
        let node = RBTreeNode::new(region.id, region.clone(), charged())?;
        let held = Held {
            region,
            _watch: watch,
            _charge: charge,
        };
        let held = Arc::new(held, charged())?;
        this.regions.lock().insert(node);
        Ok(held)
    }

    pub(super) fn forget(&self, id: u64) {
        let node = self.regions.lock().remove_node(&id);
        drop(node);
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<Region>> {
        self.regions.lock().get(&id).cloned()
    }

    /// The regions with a greater id, in order. No lock is held between the steps.
    pub(crate) fn after(&self, id: u64) -> impl Iterator<Item = Arc<Region>> + '_ {
        let next = |id: u64| {
            crate::sys::task::reschedule();
            let regions = self.regions.lock();
            let cursor = regions.cursor_lower_bound(&id.checked_add(1)?)?;
            Some(cursor.current().1.clone())
        };
        core::iter::successors(next(id), move |region| next(region.id))
    }
}
