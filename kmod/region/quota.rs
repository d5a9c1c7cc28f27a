// SPDX-License-Identifier: GPL-2.0

//! How much each user may hold. CMA cannot be charged to a cgroup, so this is its only bound.

use crate::{
    allocation::charged,
    counters::{self, Counted},
    refusal::{self, Outcome, Refusal},
    sys::{params, task::User},
};
use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
    sync::{Arc, SpinLock},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Regions,
    CmaBytes,
    HostBytes,
}

impl Resource {
    pub(crate) fn quota(self) -> u64 {
        match self {
            Self::Regions => params::max_regions().into(),
            Self::CmaBytes => u64::from(params::cma_quota_mib()) << 20,
            Self::HostBytes => u64::from(params::host_quota_mib()) << 20,
        }
    }

    fn refusal(self, amount: u64, used: u64) -> Refusal {
        let left = self.quota().saturating_sub(used);
        match self {
            Self::Regions => refusal::TOO_MANY_REGIONS
                .of(used.saturating_add(amount))
                .against(self.quota()),
            Self::CmaBytes => refusal::CMA_QUOTA.of(amount).against(left),
            Self::HostBytes => refusal::HOST_QUOTA.of(amount).against(left),
        }
    }

    fn count(self, amount: u64) -> Counted {
        match self {
            Self::Regions => counters::REGIONS.hold(amount),
            Self::CmaBytes => counters::CMA_BYTES.hold(amount),
            Self::HostBytes => counters::HOST_BYTES.hold(amount),
        }
    }
}

#[pin_data]
pub(super) struct Ledger {
    /// No entry is zero.
    #[pin]
    used: SpinLock<RBTree<(User, Resource), u64>>,
}

impl Ledger {
    pub(super) fn new() -> Result<Arc<Self>> {
        let ledger = pin_init!(Self {
            used <- new_spinlock!(RBTree::new(), "peermem ledger"),
        });
        Arc::pin_init(ledger, GFP_KERNEL)
    }
}

/// A part of one user's quota, given back on drop by whoever then holds it.
pub(crate) struct Charge {
    ledger: Arc<Ledger>,
    account: (User, Resource),
    amount: u64,
    _counted: Counted,
}

impl Charge {
    pub(super) fn new(ledger: &Arc<Ledger>, resource: Resource, amount: u64) -> Outcome<Self> {
        let account = (User::current(), resource);
        let node = RBTreeNodeReservation::new(charged())?;
        let mut accounts = ledger.used.lock();
        let used = accounts.get(&account).copied().unwrap_or(0);
        let total = used
            .checked_add(amount)
            .filter(|total| *total <= resource.quota())
            .ok_or_else(|| resource.refusal(amount, used))?;
        accounts.insert(node.into_node(account, total));
        Ok(Self {
            ledger: ledger.clone(),
            account,
            amount,
            _counted: resource.count(amount),
        })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut accounts = self.ledger.used.lock();
        if let Entry::Occupied(mut used) = accounts.entry(self.account) {
            *used.get_mut() = used.get().saturating_sub(self.amount);
            if *used.get() == 0 {
                used.remove();
            }
        }
    }
}
