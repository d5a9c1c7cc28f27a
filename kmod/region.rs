// SPDX-License-Identifier: GPL-2.0

//! A piece of memory with a one-way state: live, then revoked.
//!
//! This layer knows no source and no route. A source hands it a [`Draft`]; a route subscribes a
//! [`Listener`].
//!
//! # Locks
//!
//! `backing` > `faults` > `state`. Listeners run under `backing` alone. An adopted range is revoked
//! from an MMU notifier, so nothing allocates under its `backing`, and it has no `faults` to take.

mod copy;
mod held;
mod log;
mod quota;
mod registry;
mod subscription;

pub(crate) use held::Held;
pub(crate) use log::{Event, Log};
pub(crate) use quota::Resource;
pub(crate) use registry::Registry;
pub(crate) use subscription::{Listener, Subscription, Usage, Users};

use crate::{
    memory::Memory,
    refusal::{self, Outcome, Refusal},
    sys::{
        anchor::Anchor,
        charged,
        file::WaitQueue,
        pages::SharedPage,
        task::{self, Process},
        trace,
    },
    uapi,
    view::KernelView,
};
use core::mem::offset_of;
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    rbtree::RBTree,
    static_lock_class,
    sync::{Arc, Mutex, SpinLock},
};

pub(crate) type Name = [u8; uapi::PEERMEM_NAME_SIZE as usize];
pub(crate) const NO_NAME: Name = [0; size_of::<Name>()];

/// What a source knows about a new region.
pub(crate) struct Draft {
    pub(crate) source: uapi::peermem_source,
    /// For display: an offset in a BAR, or an address in a process.
    pub(crate) start: u64,
    pub(crate) writable: bool,
    pub(crate) memory: Memory,
    pub(crate) view: Option<KernelView>,
    pub(crate) origin: Origin,
}

pub(crate) enum Origin {
    /// The memory is ours to map, until this is dropped at the end of the revocation.
    Ours(KBox<dyn Send>),
    /// Someone else maps it. What watches that mapping is dropped with the last holder.
    Adopted(Arc<dyn Send + Sync>),
}

/// What can change about a region, at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) state: uapi::peermem_state,
    pub(crate) reason: uapi::peermem_reason,
    pub(crate) users: Users,
    pub(crate) name: Name,
}

struct State {
    status: Status,
    /// Its name when the revocation began. A forced one can end after the name is gone.
    last_name: Name,
    listeners: RBTree<u64, Arc<dyn Listener>>,
    last_listener: u64,
    view: Option<Arc<KernelView>>,
    page: Option<SharedPage>,
}

impl State {
    fn check_live(&self) -> Outcome {
        match self.status.state {
            uapi::PEERMEM_STATE_LIVE => Ok(()),
            _ => Err(refusal::REVOKED.of(self.status.reason)),
        }
    }

    fn update_page(&self) {
        if let Some(page) = &self.page {
            page.store::<{ offset_of!(uapi::peermem_status, reason) }>(self.status.reason);
            page.store::<{ offset_of!(uapi::peermem_status, state) }>(self.status.state);
        }
    }
}

/// A reference to this keeps only the description. It is a [`Held`] that keeps the memory.
#[pin_data]
pub(crate) struct Region {
    pub(crate) id: u64,
    pub(crate) source: uapi::peermem_source,
    pub(crate) start: u64,
    pub(crate) writable: bool,
    pub(crate) creator: Process,
    pub(crate) memory: Memory,
    /// `None` for an adopted range.
    pub(crate) anchor: Option<Anchor>,
    pub(crate) registry: Arc<Registry>,
    /// Held for a whole revocation, which makes that a barrier for every caller.
    #[pin]
    backing: Mutex<Option<KBox<dyn Send>>>,
    /// Held from a fault's check of the state until its page table entries are in place, and
    /// likewise around each step of a copy.
    #[pin]
    faults: Mutex<()>,
    #[pin]
    state: SpinLock<State>,
    #[pin]
    pub(crate) pollers: WaitQueue,
}

impl Region {
    fn create(
        registry: &Arc<Registry>,
        id: u64,
        draft: Draft,
    ) -> Outcome<(Arc<Self>, held::Watch)> {
        // The two kinds sit at different places in the lock order, so each gets its own class.
        let (backing, watch, anchor, name, class) = match draft.origin {
            Origin::Ours(backing) => {
                let anchor = Anchor::new(&registry.anchors)?;
                let class = static_lock_class!();
                (Some(backing), None, Some(anchor), c"peermem region", class)
            }
            Origin::Adopted(watch) => {
                let class = static_lock_class!();
                (None, Some(watch), None, c"peermem adopted", class)
            }
        };
        let state = State {
            status: Status {
                state: uapi::PEERMEM_STATE_LIVE,
                reason: uapi::PEERMEM_REASON_NONE,
                users: Users::default(),
                name: NO_NAME,
            },
            last_name: NO_NAME,
            listeners: RBTree::new(),
            last_listener: 0,
            view: draft.view.map(|v| Arc::new(v, charged())).transpose()?,
            page: None,
        };
        let region = pin_init!(Self {
            id,
            source: draft.source,
            start: draft.start,
            writable: draft.writable,
            creator: Process::current(),
            memory: draft.memory,
            anchor,
            registry: registry.clone(),
            backing <- Mutex::new(backing, name, class),
            faults <- new_mutex!((), "peermem faults"),
            state <- new_spinlock!(state, "peermem state"),
            pollers <- WaitQueue::new(),
        });
        Ok((Arc::pin_init(region, charged())?, watch))
    }

    pub(crate) fn length(&self) -> u64 {
        self.memory.extents.length()
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.anchor.is_none()
    }

    pub(crate) fn status(&self) -> Status {
        self.state.lock().status
    }

    pub(crate) fn check_live(&self) -> Outcome {
        self.state.lock().check_live()
    }

    /// Whether a revocation has run to its end.
    pub(crate) fn is_revoked(&self) -> bool {
        self.state.lock().status.state == uapi::PEERMEM_STATE_REVOKED
    }

    pub(crate) fn set_name(&self, name: Name) {
        self.state.lock().status.name = name;
    }

    /// The page that holds a `struct peermem_status`, made on first use.
    pub(crate) fn status_page(&self) -> Result<SharedPage> {
        if let Some(page) = &self.state.lock().page {
            return Ok(page.clone());
        }
        let fresh = SharedPage::new()?;
        let mut state = self.state.lock();
        let page = state.page.get_or_insert_with(|| fresh.clone()).clone();
        state.update_page();
        Ok(page)
    }

    /// The kernel's mapping of memory that is not RAM, made once for all MRs.
    pub(crate) fn kernel_view(&self) -> Outcome<Arc<KernelView>> {
        {
            let state = self.state.lock();
            state.check_live()?;
            if let Some(view) = &state.view {
                return Ok(view.clone());
            }
        }
        let fresh = KernelView::new(
            &self.registry.remappings,
            &self.memory.extents,
            self.memory.cache,
        )?;
        let fresh = Arc::new(fresh, charged())?;
        let mut state = self.state.lock();
        state.check_live()?;
        Ok(state.view.get_or_insert_with(|| fresh.clone()).clone())
    }

    /// When this succeeds, for whichever caller, no NIC and no mapping of ours can reach the memory
    /// and it has been given back. Only a pinned export makes it fail, and only RAM of ours can have
    /// one. It has then changed nothing.
    pub(crate) fn revoke(&self, reason: uapi::peermem_reason) -> Outcome {
        self.end(reason, false).map(|_| ())
    }

    /// As [`Self::revoke`], but with `force` it stops all that can be stopped in spite of pinned
    /// exports. It then returns what is left, and the release of the last one does the rest.
    pub(crate) fn end(
        &self,
        reason: uapi::peermem_reason,
        force: bool,
    ) -> Outcome<Option<Refusal>> {
        let mut backing = self.backing.lock();
        if self.refuse_new_users(reason, force)? {
            self.stop_users();
        }
        Ok(match self.give_back(&mut backing) {
            0 => None,
            pinned => {
                let mappings = self.listeners().map(|l| l.pinning_mappings() as u64);
                Some(
                    refusal::PINNED
                        .of(pinned)
                        .against(mappings.fold(0, u64::saturating_add)),
                )
            }
        })
    }

    /// Called after the release of each pinned export.
    fn finish_forced_revocation(&self) {
        if self.status().state == uapi::PEERMEM_STATE_REVOKING {
            self.give_back(&mut self.backing.lock());
        }
    }

    /// Returns whether it was live until now.
    fn refuse_new_users(&self, reason: uapi::peermem_reason, force: bool) -> Outcome<bool> {
        let mut state = self.state.lock();
        if state.status.users.pinned != 0 && !force {
            return Err(refusal::PINNED.of(state.status.users.pinned));
        }
        if state.check_live().is_err() {
            return Ok(false);
        }
        state.status.state = uapi::PEERMEM_STATE_REVOKING;
        state.status.reason = reason;
        state.last_name = state.status.name;
        state.update_page();
        Ok(true)
    }

    /// Everyone is told before anyone is waited for, so that one slow importer keeps no other
    /// user going.
    fn stop_users(&self) {
        self.listeners().for_each(|listener| listener.stop());
        if let Some(anchor) = &self.anchor {
            // Wait for faults and copies that saw the region live; new entries go with the rest.
            drop(self.faults.lock());
            anchor.zap(self.length());
        }
        if self.status().users.dmabufs != 0 {
            self.listeners()
                .for_each(|listener| listener.wait_until_stopped());
        }
    }

    /// Ends a revocation whose users have been stopped. Returns how many pinned exports prevent it.
    fn give_back(&self, backing: &mut Option<KBox<dyn Send>>) -> u32 {
        let mut state = self.state.lock();
        let Status { reason, users, .. } = state.status;
        if users.pinned != 0 || state.status.state != uapi::PEERMEM_STATE_REVOKING {
            return users.pinned;
        }
        let (view, name) = (state.view.take(), state.last_name);
        drop(state);
        drop(view);
        *backing = None;

        if reason != uapi::PEERMEM_REASON_NONE {
            trace::revoke(self.id, reason);
            let event = Event::revocation(self, reason, name);
            self.registry.revocations.push(event);
        }
        let mut state = self.state.lock();
        state.status.state = uapi::PEERMEM_STATE_REVOKED;
        state.update_page();
        drop(state);
        self.pollers.wake_all();
        0
    }

    /// No lock is held between the steps, and nothing is allocated.
    fn listeners(&self) -> impl Iterator<Item = Arc<dyn Listener>> + '_ {
        let mut last = 0u64;
        core::iter::from_fn(move || {
            task::reschedule();
            let state = self.state.lock();
            let cursor = state.listeners.cursor_lower_bound(&last.checked_add(1)?)?;
            let (key, listener) = cursor.current();
            last = *key;
            Some(listener.clone())
        })
    }
}
