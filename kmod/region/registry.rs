// SPDX-License-Identifier: GPL-2.0

//! Every region and adopted range that has a holder.

use super::{
    commons::Commons,
    core::{Core, Draft, LockClass},
    holders::Listener,
    quota::{Charge, Resource},
    revocation::Mode,
    status::Reason,
};
use crate::{
    allocation::charged,
    counters::Counter,
    refusal::Outcome,
    sys::{task, trace},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
};

#[pin_data]
pub(crate) struct Registry {
    /// A leaf lock, but for the spinlock of a core.
    #[pin]
    cores: Mutex<RBTree<u64, Arc<Core>>>,
    last_id: Counter,
    pub(crate) commons: Arc<Commons>,
}

impl Registry {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let registry = try_pin_init!(Self {
            cores <- new_mutex!(RBTree::new(), "peermem registry"),
            last_id: Counter::new(),
            commons: Commons::new()?,
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    pub(crate) fn get(&self, id: u64) -> Option<Arc<Core>> {
        self.cores.lock().get(&id).cloned()
    }

    /// Those with a greater id, in order. No lock is held between the steps.
    pub(crate) fn after(&self, id: u64) -> impl Iterator<Item = Arc<Core>> + '_ {
        let next = |id: u64| {
            task::reschedule();
            let cores = self.cores.lock();
            let cursor = cores.cursor_lower_bound(&id.checked_add(1)?)?;
            Some(cursor.current().1.clone())
        };
        core::iter::successors(next(id), move |core| next(core.id))
    }
}

/// Keeps a core live and in the registry. Dropping it gives the memory back, which can sleep.
pub(super) struct Listing {
    pub(super) core: Arc<Core>,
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
        registry.commons.withheld.check(&draft.memory)?;
        let charge = registry.commons.charge(Resource::Regions, 1)?;
        let core = Core::new(&registry.commons, registry.last_id.bump(), draft, class)?;
        if let Some(listener) = own_mappings {
            core.subscribe(listener)?;
        }
        let node = RBTreeNode::new(core.id, core.clone(), charged())?;
        registry.cores.lock().insert(node);
        Ok(Self {
            core,
            registry: registry.clone(),
            _charge: charge,
        })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        _ = self.core.revoke(Reason::Released, Mode::Force);
        let node = self.registry.cores.lock().remove_node(&self.core.id);
        drop(node);
        trace::release(self.core.id);
    }
}
