// SPDX-License-Identifier: GPL-2.0

//! What all regions share.

use super::{
    log::Log,
    quota::{Charge, Ledger, Resource},
    withheld::Withheld,
};
use crate::{
    refusal::Outcome,
    sys::{dma::cache_sync::Caches, memory::view::Remappings, mm::cpu_access::InodeSource, task},
};
use kernel::{prelude::*, sync::Arc};

#[pin_data]
pub(crate) struct RegionServices {
    ledger: Arc<Ledger>,
    pub(super) inodes: Arc<InodeSource>,
    pub(crate) remappings: Arc<Remappings>,
    pub(crate) caches: Caches,
    #[pin]
    pub(crate) revocations: Log,
    #[pin]
    pub(crate) refusals: Log,
    #[pin]
    pub(crate) losses: Log,
    #[pin]
    pub(crate) stops: Log,
    #[pin]
    pub(crate) withheld: Withheld,
}

impl RegionServices {
    pub(super) fn new() -> Result<Arc<Self>> {
        let services = try_pin_init!(Self {
            ledger: Ledger::new()?,
            inodes: InodeSource::new()?,
            remappings: Remappings::new()?,
            caches: Caches::new()?,
            revocations <- Log::new(),
            refusals <- Log::new(),
            losses <- Log::new(),
            stops <- Log::new(),
            withheld <- Withheld::new(),
        });
        Arc::pin_init(services, GFP_KERNEL)
    }

    /// Takes `amount` out of the caller's quota or of a share, until the result is dropped.
    pub(crate) fn charge(&self, resource: Resource, amount: u64) -> Outcome<Charge> {
        Charge::new(&self.ledger, resource, amount)
    }

    /// As [`Self::charge`], for a share, which does not bind an administrator.
    pub(crate) fn charge_share(&self, share: Resource, amount: u64) -> Outcome<Option<Charge>> {
        let charge = || self.charge(share, amount);
        (!task::is_admin()).then(charge).transpose()
    }
}
