// SPDX-License-Identifier: GPL-2.0

//! Adopted ranges: memory behind someone else's mapping, which lives only as long as that mapping
//! is unchanged.
//!
//! An MMU notifier revokes it. A notifier can neither take a dma-buf's lock nor zap another
//! mapping, which is why this type has no way to be mapped, exported or published.

use super::{
    core::{Core, Draft},
    registry::{Listing, Registry},
    status::Reason,
};
use crate::{
    allocation::charged,
    refusal::Outcome,
    sys::notifier::{Change, Notifier, Sequence, Watcher},
};
use core::ops::Deref;
use kernel::{static_lock_class, sync::Arc};

/// Shared by an adopted range's handles and MRs. Dropping it removes the notifier, and that waits
/// for running invalidations. So the notifier holds only the core, and never one of these.
pub(crate) struct Adopted {
    listing: Listing,
    _notifier: Arc<Notifier<Core>>,
}

impl Deref for Adopted {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.listing.core
    }
}

impl Adopted {
    /// `None` if the mapping has changed `since` the page tables were read for `draft`. Otherwise
    /// every later change waits until the range is revoked.
    pub(crate) fn new(
        registry: &Arc<Registry>,
        draft: Draft,
        notifier: &Arc<Notifier<Core>>,
        since: Sequence,
    ) -> Outcome<Option<Arc<Self>>> {
        let class = (c"peermem adopted", static_lock_class!());
        let adopted = Self {
            listing: Listing::new(registry, draft, class, None)?,
            _notifier: notifier.clone(),
        };
        let adopted = Arc::new(adopted, charged())?;
        Ok(notifier
            .arm(since, &adopted.listing.core)
            .then_some(adopted))
    }
}

impl Watcher for Core {
    fn is_finished(&self) -> bool {
        self.is_revoked()
    }

    /// A NIC cannot fault the pages in again, so every change is final.
    fn before(&self, change: Change) {
        self.revoke(match change {
            Change::Unmap => Reason::Unmapped,
            Change::Protection => Reason::ProtectionChanged,
            Change::Exit => Reason::ProcessExited,
            Change::Other => Reason::Zapped,
        });
    }
}
