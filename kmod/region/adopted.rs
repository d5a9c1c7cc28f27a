// SPDX-License-Identifier: GPL-2.0

//! Adopted ranges: memory behind someone else's mapping, which as a rule lives only as long as that
//! mapping is unchanged.
//!
//! An MMU notifier revokes it. A notifier cannot zap another mapping, which is why this type has no
//! way to be mapped or published.

use super::{
    core::{Core, Draft},
    registry::{Listing, Registry},
    revocation::Mode,
    status::Reason,
};
use crate::{
    admit::Origin,
    allocation::charged,
    refusal::Outcome,
    sys::notifier::{Change, Notifier, Sequence, Watcher},
};
use core::ops::Deref;
use kernel::{static_lock_class, sync::Arc};

/// Shared by an adopted range's handles, MRs and dma-bufs. Dropping it removes the notifier, and that
/// waits for running invalidations. So the notifier holds only the core, and never one of these.
pub(crate) struct Adopted {
    listing: Listing,
    pub(crate) origin: Origin,
    _notifier: Option<Arc<Notifier<Core>>>,
}

impl Deref for Adopted {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.listing.core
    }
}

impl Adopted {
    /// `None` if the mapping has changed `since` the page tables were read for `draft`. Otherwise
    /// every later change revokes the range, as far as it is tied to the mapping.
    pub(crate) fn new(
        registry: &Arc<Registry>,
        draft: Draft,
        origin: Origin,
        (notifier, since): (&Arc<Notifier<Core>>, Sequence),
    ) -> Outcome<Option<Arc<Self>>> {
        let class = (c"peermem adopted", static_lock_class!());
        let adopted = Self {
            listing: Listing::new(registry, draft, class, None)?,
            origin,
            _notifier: (origin != Origin::BarItself).then(|| notifier.clone()),
        };
        let adopted = Arc::new(adopted, charged())?;
        let watcher = (origin != Origin::BarItself).then_some(&adopted.listing.core);
        Ok(notifier.arm(since, watcher).then_some(adopted))
    }
}

impl Watcher for Core {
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
