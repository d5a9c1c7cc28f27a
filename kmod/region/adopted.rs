// SPDX-License-Identifier: GPL-2.0

//! Adopted ranges: memory behind someone else's mapping, which as a rule lives only as long as that
//! mapping is unchanged.
//!
//! An MMU notifier revokes it. A notifier cannot zap another mapping, which is why this type has no
//! way to be mapped or published.

use super::{
    registry::{Listing, Registry},
    revocable::{Draft, RevocableMemory},
    revocation::Mode,
    status::Reason,
};
use crate::{
    admit::Origin,
    allocation::charged,
    refusal::Outcome,
    sys::mm::notifier::{Change, Notifier, Sequence, Watcher},
};
use core::ops::Deref;
use kernel::{static_lock_class, sync::Arc};

/// Shared by an adopted range's handles, MRs and dma-bufs. Dropping it removes the notifier, and that
/// waits for running invalidations. So the notifier holds only the [`RevocableMemory`], and never one of these.
pub(crate) struct Adopted {
    listing: Listing,
    pub(crate) origin: Origin,
    _notifier: Option<Arc<Notifier<RevocableMemory>>>,
}

impl Deref for Adopted {
    type Target = RevocableMemory;

    fn deref(&self) -> &RevocableMemory {
        &self.listing.revocable
    }
}

impl Adopted {
    /// `None` if the mapping has changed `since` the page tables were read for `draft`. Otherwise
    /// every later change revokes the range, as far as it is tied to the mapping.
    pub(crate) fn new(
        registry: &Arc<Registry>,
        draft: Draft,
        origin: Origin,
        (notifier, since): (&Arc<Notifier<RevocableMemory>>, Sequence),
    ) -> Outcome<Option<Arc<Self>>> {
        let class = (c"peermem adopted", static_lock_class!());
        let adopted = Self {
            listing: Listing::new(registry, draft, class, None)?,
            origin,
            _notifier: (origin != Origin::BarItself).then(|| notifier.clone()),
        };
        let adopted = Arc::new(adopted, charged())?;
        let watcher = (origin != Origin::BarItself).then_some(&adopted.listing.revocable);
        Ok(notifier.arm(since, watcher).then_some(adopted))
    }
}

impl Watcher for RevocableMemory {
    fn is_finished(&self) -> bool {
        self.is_revoked()
    }

    /// A NIC cannot fault the pages in again, so every change is final.
    fn before(&self, change: Change) {
        let reason = match change {
            Change::Unmap => Reason::Unmapped,
            Change::Protection => Reason::ProtectionChanged,
            Change::Exit => Reason::ProcessExited,
            Change::Other => Reason::Zapped,
        };
        _ = self.revoke(reason, Mode::WithoutWaiting);
    }
}
