// SPDX-License-Identifier: GPL-2.0

//! What all regions share.

use super::{
    log::Log,
    quota::{Charge, Ledger, Resource},
    withheld::Withheld,
};
use crate::{
    refusal::Outcome,
    sys::{anchor::AnchorFs, maintenance::Caches, view::Remappings},
};
use kernel::{prelude::*, sync::Arc};

#[pin_data]
pub(crate) struct Commons {
    ledger: Arc<Ledger>,
    pub(super) anchors: Arc<AnchorFs>,
    pub(crate) remappings: Arc<Remappings>,
    pub(crate) caches: Caches,
    #[pin]
    pub(crate) revocations: Log,
    #[pin]
    pub(crate) refusals: Log,
    #[pin]
    pub(crate) withheld: Withheld,
}

impl Commons {
    pub(super) fn new() -> Result<Arc<Self>> {
        let commons = try_pin_init!(Self {
            ledger: Ledger::new()?,
            anchors: AnchorFs::new()?,
            remappings: Remappings::new()?,
            caches: Caches::new()?,
            revocations <- Log::new(),
            refusals <- Log::new(),
            withheld <- Withheld::new(),
        });
        Arc::pin_init(commons, GFP_KERNEL)
    }

    /// Takes `amount` out of the caller's quota, until the result is dropped.
    pub(crate) fn charge(&self, resource: Resource, amount: u64) -> Outcome<Charge> {
        Charge::new(&self.ledger, resource, amount)
    }
}
