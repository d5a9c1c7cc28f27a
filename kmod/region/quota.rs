// SPDX-License-Identifier: GPL-2.0

//! How much each user may hold, and all ordinary users together. CMA cannot be charged to a cgroup,
//! and the OOM killer does not see who holds a region.

use crate::{
    allocation::charged,
    counters::{self, Counted},
    refusal::{self, Outcome, Refusal},
    sys::{memory::numa::NumaNode, params, task::User},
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
    /// What all users without `CAP_SYS_ADMIN` have between them, of one node or of the machine.
    CmaShare(Option<NumaNode>),
    HostShare(Option<NumaNode>),
}

/// Those of one region.
pub(crate) type Charges = [Option<Charge>; 3];

/// A user, or `None` for a share.
type Account = (Option<User>, Resource);

fn share(percent: u32, node: Option<NumaNode>, size: fn(NumaNode) -> u64) -> u64 {
    let all = || NumaNode::all().map(size).fold(0, u64::saturating_add);
    node.map_or_else(all, size).saturating_mul(percent.into()) / 100
}

impl Resource {
    pub(crate) fn quota(self) -> u64 {
        match self {
            Self::Regions => params::max_regions().into(),
            Self::CmaBytes => u64::from(params::cma_quota_mib()) << 20,
            Self::HostBytes => u64::from(params::host_quota_mib()) << 20,
            Self::CmaShare(node) => share(
                params::cma_share_percent(),
                node,
                NumaNode::common_cma_bytes,
            ),
            Self::HostShare(node) => {
                share(params::host_share_percent(), node, NumaNode::ordinary_bytes)
            }
        }
    }

    fn account(self) -> Account {
        let is_share = matches!(self, Self::CmaShare(_) | Self::HostShare(_));
        ((!is_share).then(User::current), self)
    }

    fn refusal(self, amount: u64, used: u64, quota: u64) -> Refusal {
        let left = quota.saturating_sub(used);
        match self {
            Self::Regions => refusal::TOO_MANY_REGIONS
                .of(used.saturating_add(amount))
                .against(quota),
            Self::CmaBytes => refusal::CMA_QUOTA.of(amount).against(left),
            Self::HostBytes => refusal::HOST_QUOTA.of(amount).against(left),
            Self::CmaShare(_) => refusal::CMA_SHARE.of(amount).against(left),
            Self::HostShare(_) => refusal::HOST_SHARE.of(amount).against(left),
        }
    }

    fn count(self, amount: u64) -> Option<Counted<u64>> {
        match self {
            Self::Regions => Some(counters::REGIONS.hold(amount)),
            Self::CmaBytes => Some(counters::CMA_BYTES.hold(amount)),
            Self::HostBytes => Some(counters::HOST_BYTES.hold(amount)),
            Self::CmaShare(_) | Self::HostShare(_) => None,
        }
    }
}

#[pin_data]
pub(super) struct Ledger {
    /// No entry is zero.
    #[pin]
    used: SpinLock<RBTree<Account, u64>>,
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
    account: Account,
    amount: u64,
    _counted: Option<Counted<u64>>,
}

impl Charge {
    pub(super) fn new(ledger: &Arc<Ledger>, resource: Resource, amount: u64) -> Outcome<Self> {
        let (account, quota) = (resource.account(), resource.quota());
        let node = RBTreeNodeReservation::new(charged())?;
        let mut accounts = ledger.used.lock();
        let used = accounts.get(&account).copied().unwrap_or(0);
        let total = used
            .checked_add(amount)
            .filter(|total| *total <= quota)
            .ok_or_else(|| resource.refusal(amount, used, quota))?;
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
