// SPDX-License-Identifier: GPL-2.0

//! The state of a region or an adopted range, and its revocation.
//!
//! # Locks
//!
//! `revoking` > the anchor's lock > `inner`. Listeners run under `revoking` alone. An adopted range
//! is revoked from an MMU notifier, so nothing may allocate under its `revoking`.

use super::{
    commons::Commons,
    log::Event,
    quota::Charges,
    status::{Name, Place, Reason, Source, State, Status, Usage, Users, NO_NAME},
};
use crate::{
    address::PhysAddr,
    allocation::charged,
    extent::Extent,
    memory::{Memory, RECHECK},
    refusal::{self, Outcome, Refusal},
    sys::{
        dma::{DeviceName, NO_DEVICE_NAME},
        file::WaitQueue,
        frames::Frames,
        linear::LinearMappings,
        pci::Address,
        status_page::StatusPage,
        task::{self, Process},
        trace,
        view::KernelView,
    },
    uapi,
};
use core::mem::offset_of;
use kernel::{
    new_condvar, new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::{Arc, CondVar, LockClassKey, Mutex, SpinLock},
};

/// Someone who must let go of the memory before its revocation ends.
pub(crate) trait Listener: Send + Sync {
    /// Stops its device, or tells it to stop. It must not wait for anything that a process
    /// controls. It may be called after the subscription was dropped, and by several regions at
    /// once.
    fn stop(&self);

    /// Waits for what [`Self::stop`] only began. Called if there are dma-bufs, once every listener
    /// of the region has been told.
    fn wait_until_stopped(&self) {}

    /// How many mappings its devices keep although they were told to stop.
    fn pinning_mappings(&self) -> usize {
        0
    }

    fn device_name(&self) -> DeviceName {
        NO_DEVICE_NAME
    }
}

/// A listener, and who has subscribed it.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) listener: Arc<dyn Listener>,
    /// `None` for the module's own mappings.
    pub(crate) usage: Option<Usage>,
    pub(crate) process: Process,
}

/// Listeners are told in the order of their keys. Emptying page tables takes long, so it has this
/// key and the NICs have lower ones. Pinned dma-bufs have higher ones, because a GPU driver can
/// hold their lock while it waits for a fence.
const OWN_MAPPINGS: u64 = 1 << 63;
/// With its address, this makes the key of a lost card.
const LOST_CARDS: u64 = 3 << 62;

/// What a source knows about a new region or adopted range.
pub(crate) struct Draft {
    pub(crate) source: Source,
    /// For display: an offset in a BAR, or an address in a process.
    pub(crate) start: u64,
    pub(crate) writable: bool,
    pub(crate) memory: Memory,
    pub(crate) frames: Frames,
    pub(crate) view: Option<KernelView>,
    /// What the memory counts against, until it is given back.
    pub(crate) charges: Charges,
    pub(crate) place: Option<KBox<Place>>,
}

/// All that a revocation gives back, in that order.
struct Backing {
    view: Option<KernelView>,
    linear: Option<Arc<LinearMappings>>,
    frames: Frames,
    _charges: Charges,
}

struct Inner {
    status: Status,
    /// Its name when the revocation began. A forced one can end after the name is gone.
    last_name: Name,
    /// Whether a revocation has told the listeners.
    are_told: bool,
    backing: Option<Backing>,
    listeners: RBTree<u64, Holder>,
    last_key: u64,
    page: Option<StatusPage>,
}

impl Inner {
    fn live_backing(&mut self) -> Outcome<&mut Backing> {
        match (self.status.state, &mut self.backing) {
            (State::Live, Some(backing)) => Ok(backing),
            (state, _) => Err(refusal::REVOKED.of(state.reason_number())),
        }
    }

    fn set_state(&mut self, state: State) {
        self.status.state = state;
        self.update_page();
    }

    fn update_page(&self) {
        let status @ Status { state, users, .. } = &self.status;
        if let Some(page) = &self.page {
            page.store::<{ offset_of!(uapi::peermem_status, lost_cards) }>(users.lost_cards);
            page.store::<{ offset_of!(uapi::peermem_status, card_losses) }>(status.card_losses);
            page.store::<{ offset_of!(uapi::peermem_status, needs_sync) }>(
                status.needs_sync.into(),
            );
            page.store::<{ offset_of!(uapi::peermem_status, reason) }>(state.reason_number());
            page.store::<{ offset_of!(uapi::peermem_status, state) }>(state.number());
        }
    }

    fn refuse_new_users(&mut self, reason: Reason) {
        if matches!(self.status.state, State::Live) {
            self.last_name = self.status.name;
            self.set_state(State::Revoking(reason));
        }
    }

    fn insert(&mut self, node: RBTreeNodeReservation<u64, Holder>, key: u64, holder: Holder) {
        let usage = holder.usage;
        self.remove(key);
        self.listeners.insert(node.into_node(key, holder));
        usage.inspect(|usage| self.status.users.count(*usage, 1));
    }

    fn remove(&mut self, key: u64) -> Option<Usage> {
        let usage = self.listeners.remove(&key)?.usage?;
        self.status.users.count(usage, -1);
        Some(usage)
    }
}

/// A reference to this keeps only the description. It is a holder that keeps the memory.
#[pin_data]
pub(crate) struct Core {
    pub(crate) id: u64,
    pub(crate) source: Source,
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) extent_count: usize,
    pub(crate) first_address: Option<PhysAddr>,
    pub(crate) writable: bool,
    pub(crate) creator: Process,
    pub(crate) memory: Memory,
    pub(crate) place: Option<KBox<Place>>,
    pub(crate) commons: Arc<Commons>,
    /// Held for a whole revocation, which makes that a barrier for every caller.
    #[pin]
    revoking: Mutex<()>,
    #[pin]
    inner: SpinLock<Inner>,
    #[pin]
    revoked: CondVar,
    #[pin]
    pub(crate) pollers: WaitQueue,
}

/// The name and the lockdep class of `revoking`. Regions and adopted ranges have one each, since
/// they sit at different places in the lock order.
pub(super) type LockClass = (&'static CStr, Pin<&'static LockClassKey>);

impl Core {
    pub(super) fn new(
        commons: &Arc<Commons>,
        id: u64,
        draft: Draft,
        class: LockClass,
    ) -> Result<Arc<Self>> {
        let extents = draft.frames.extents();
        let (length, extent_count, first_address) =
            (extents.length(), extents.count(), extents.address_of(0));
        let inner = Inner {
            status: Status {
                state: State::Live,
                users: Users::default(),
                name: NO_NAME,
                needs_sync: false,
                card_losses: 0,
            },
            last_name: NO_NAME,
            are_told: false,
            backing: Some(Backing {
                view: draft.view,
                frames: draft.frames,
                linear: None,
                _charges: draft.charges,
            }),
            listeners: RBTree::new(),
            last_key: 0,
            page: None,
        };
        let core = pin_init!(Self {
            id,
            source: draft.source,
            start: draft.start,
            length,
            extent_count,
            first_address,
            writable: draft.writable,
            creator: Process::current(),
            memory: draft.memory,
            place: draft.place,
            commons: commons.clone(),
            revoking <- Mutex::new((), class.0, class.1),
            inner <- new_spinlock!(inner, "peermem core"),
            revoked <- new_condvar!("peermem revoked"),
            pollers <- WaitQueue::new(),
        });
        Arc::pin_init(core, charged())
    }

    pub(crate) fn status(&self) -> Status {
        self.inner.lock().status
    }

    pub(crate) fn check_live(&self) -> Outcome {
        self.inner.lock().live_backing().map(|_| ())
    }

    /// Whether `offsets` lie within it, or if it is taken as a `ring`, within it and its repetition.
    pub(crate) fn check_contains(&self, offsets: Extent, ring: bool) -> Outcome {
        let length = self.length << u8::from(ring);
        if offsets.end() > length {
            return Err(refusal::PAST_REGION.of(offsets.end()).against(length));
        }
        Ok(())
    }

    /// Whether it is live, and its device still answers where it did. If that does not, the addresses
    /// may be another device's by now, and a revocation begins.
    pub(crate) fn check_usable(&self) -> Outcome {
        self.check_live()?;
        self.memory.check_still_there().inspect_err(|refusal| {
            self.refuse_new_users(match refusal.code {
                uapi::PEERMEM_REFUSAL_BAR_MOVED => Reason::BarMoved,
                _ => Reason::DeviceOff,
            });
            RECHECK.queue();
        })
    }

    /// Whether a revocation has run to its end.
    pub(crate) fn is_revoked(&self) -> bool {
        matches!(self.inner.lock().status.state, State::Revoked(_))
    }

    pub(super) fn set_name(&self, name: Name) {
        self.inner.lock().status.name = name;
    }

    /// The page that holds a `struct peermem_status`, made on first use.
    pub(crate) fn status_page(&self) -> Result<StatusPage> {
        if let Some(page) = &self.inner.lock().page {
            return Ok(page.clone());
        }
        let fresh = StatusPage::new()?;
        let mut inner = self.inner.lock();
        let page = inner.page.get_or_insert_with(|| fresh.clone()).clone();
        inner.update_page();
        Ok(page)
    }

    /// Whoever maps these must first have subscribed a listener that ends the mapping.
    pub(crate) fn frames(&self) -> Outcome<Frames> {
        Ok(self.inner.lock().live_backing()?.frames.clone())
    }

    /// As [`Self::frames`]. Offsets past the end lie in a ring, where the memory follows itself.
    pub(crate) fn frames_for(&self, offsets: Extent) -> Outcome<Frames> {
        self.frames()?.reaching_to(offsets.end())
    }

    /// Whether both are live, and have a byte in common.
    pub(crate) fn overlaps(&self, other: &Self) -> Result<bool> {
        match (self.frames(), other.frames()) {
            (Ok(one), Ok(other)) => one.extents().overlaps(other.extents()),
            _ => Ok(false),
        }
    }

    pub(super) fn set_needs_sync(&self) {
        let mut inner = self.inner.lock();
        inner.status.needs_sync = true;
        inner.update_page();
    }

    /// For pinned exports, which keep the memory for as long as they use these.
    pub(super) fn linear_mappings(&self) -> Outcome<Arc<LinearMappings>> {
        if let Some(mappings) = &self.inner.lock().live_backing()?.linear {
            return Ok(mappings.clone());
        }
        let fresh = LinearMappings::new(self.frames()?, self.memory.cache)?;
        let mut inner = self.inner.lock();
        let linear = &mut inner.live_backing()?.linear;
        Ok(linear.get_or_insert_with(|| fresh.clone()).clone())
    }

    /// As [`Self::frames`], with kernel addresses. Those of a device are made once, for all users.
    pub(crate) fn kernel_view(&self) -> Outcome<KernelView> {
        let frames = {
            let mut inner = self.inner.lock();
            let Backing { view, frames, .. } = inner.live_backing()?;
            match view
                .clone()
                .or_else(|| KernelView::direct(frames, self.memory.cache))
            {
                Some(view) => return Ok(view),
                None => frames.clone(),
            }
        };
        let fresh = KernelView::remap(&self.commons.remappings, &frames, self.memory.cache)?;
        let mut inner = self.inner.lock();
        Ok(inner
            .live_backing()?
            .view
            .get_or_insert_with(|| fresh.clone())
            .clone())
    }

    /// Returns the key for [`Self::unsubscribe`]. Fails if the revocation has begun.
    pub(super) fn subscribe(&self, usage: Usage, listener: Arc<dyn Listener>) -> Outcome<u64> {
        let node = RBTreeNodeReservation::new(charged())?;
        let holder = Holder {
            listener,
            usage: Some(usage),
            process: Process::current(),
        };
        let mut inner = self.inner.lock();
        inner.live_backing()?;
        inner.last_key = inner.last_key.wrapping_add(1);
        let key = match usage {
            Usage::PinnedDmaBuf => inner.last_key | OWN_MAPPINGS,
            _ => inner.last_key,
        };
        inner.insert(node, key, holder);
        Ok(key)
    }

    pub(super) fn change_usage(&self, key: u64, usage: Usage) {
        let mut inner = self.inner.lock();
        let holder = inner.listeners.get_mut(&key);
        if let Some(before) = holder.and_then(|holder| holder.usage.replace(usage)) {
            inner.status.users.count(before, -1);
            inner.status.users.count(usage, 1);
        }
    }

    /// Tells holders that `card` no longer fills or reads the memory. With a `note`, the card is listed
    /// as lost until [`Self::forget_loss`].
    pub(crate) fn report_loss(&self, card: Address, reason: Reason, note: Option<Holder>) {
        // Without memory for the note, the count and the event still tell.
        let note = note.and_then(|note| Some((RBTreeNodeReservation::new(GFP_KERNEL).ok()?, note)));
        let name = {
            let mut inner = self.inner.lock();
            if !matches!(inner.status.state, State::Live) {
                return;
            }
            if let Some((node, note)) = note {
                inner.insert(node, LOST_CARDS | card.number(), note);
            }
            inner.status.card_losses = inner.status.card_losses.wrapping_add(1);
            inner.update_page();
            inner.status.name
        };
        let mut event = Event::revocation(reason, self.id, self.length, self.creator, name);
        event.card = Some(card);
        self.commons.losses.push(event);
        self.pollers.wake_all();
    }

    /// Returns whether `card` was listed as lost.
    pub(crate) fn forget_loss(&self, card: Address) -> bool {
        let mut inner = self.inner.lock();
        let was_lost = inner.remove(LOST_CARDS | card.number()).is_some();
        inner.update_page();
        was_lost
    }

    /// Adds the listener that ends the module's own mappings. Nobody may know the core yet.
    pub(super) fn set_own_mappings(&self, listener: Arc<dyn Listener>) -> Result {
        let holder = Holder {
            listener,
            usage: None,
            process: self.creator,
        };
        let node = RBTreeNode::new(OWN_MAPPINGS, holder, charged())?;
        self.inner.lock().listeners.insert(node);
        Ok(())
    }

    pub(super) fn unsubscribe(&self, key: u64) {
        let mut inner = self.inner.lock();
        let Some(usage) = inner.remove(key) else {
            return;
        };
        let is_unfinished = matches!(inner.status.state, State::Revoking(_));
        drop(inner);
        if is_unfinished && (usage.pins() || usage == Usage::Lingering) {
            let _revoking = self.revoking.lock();
            self.give_back();
        }
    }

    /// Stops every user that can be stopped, and gives the memory back. For whichever caller, no
    /// NIC and no mapping of ours can reach the memory once this has returned `None`.
    ///
    /// Otherwise it names the pinned dma-bufs and cards that are left, and the last to let go
    /// ends the revocation. Only a region of RAM can have one, and only while it has a holder.
    pub(crate) fn revoke(&self, reason: Reason) -> Option<Refusal> {
        let pinned = self.revoke_without_waiting(reason);
        self.wait_for_lingering();
        pinned
    }

    /// As [`Self::revoke`], but the end of the last lingering mapping ends the revocation. That
    /// takes its dma-buf's lock, which an MMU notifier must not wait for.
    pub(super) fn revoke_without_waiting(&self, reason: Reason) -> Option<Refusal> {
        let _revoking = self.revoking.lock();
        self.refuse_new_users(reason);
        self.stop_users();
        self.give_back()
    }

    /// Begins a revocation, which the caller must see to its end. It takes only a spinlock.
    pub(crate) fn refuse_new_users(&self, reason: Reason) {
        self.inner.lock().refuse_new_users(reason);
    }

    pub(crate) fn continue_revocation(&self) {
        if let State::Revoking(reason) = self.status().state {
            self.revoke_without_waiting(reason);
        }
    }

    /// As [`Self::revoke`], but a pinned dma-buf or a pinning card makes it fail and change nothing.
    pub(crate) fn revoke_unless_pinned(&self, reason: Reason) -> Outcome {
        let revoking = self.revoking.lock();
        {
            let mut inner = self.inner.lock();
            match (inner.status.users.pinned, inner.status.users.pinning_cards) {
                (0, 0) => inner.refuse_new_users(reason),
                (0, cards) => return Err(refusal::CARD_ATTACHED.of(cards)),
                (pinned, _) => return Err(refusal::PINNED.of(pinned)),
            }
        }
        self.stop_users();
        let pinned = self.give_back();
        drop(revoking);
        self.wait_for_lingering();
        pinned.map_or(Ok(()), Err)
    }

    fn wait_for_lingering(&self) {
        drop(task::wait_until(&self.inner, &self.revoked, |inner| {
            matches!(inner.status.state, State::Revoked(_)) || inner.status.users.pin()
        }));
    }

    /// Everyone is told before anyone is waited for, so that one slow importer keeps no other user
    /// going.
    fn stop_users(&self) {
        if core::mem::replace(&mut self.inner.lock().are_told, true) {
            return;
        }
        self.listeners().for_each(|listener| listener.stop());
        if self.inner.lock().status.users.dmabufs != 0 {
            self.listeners()
                .for_each(|listener| listener.wait_until_stopped());
        }
    }

    /// Ends a revocation whose users have all stopped. It names the pinned dma-bufs that have not.
    fn give_back(&self) -> Option<Refusal> {
        let mut inner = self.inner.lock();
        let State::Revoking(reason) = inner.status.state else {
            return None;
        };
        if !inner.are_told || inner.status.users.lingering != 0 {
            return None;
        }
        let pinned = inner.status.users.pinned;
        if inner.status.users.pin() {
            drop(inner);
            let mappings = self
                .listeners()
                .map(|listener| listener.pinning_mappings() as u64);
            return Some(
                refusal::PINNED
                    .of(pinned)
                    .against(mappings.fold(0, u64::saturating_add)),
            );
        }
        let (backing, name) = (inner.backing.take(), inner.last_name);
        drop(inner);
        drop(backing);

        if reason != Reason::Released {
            trace::revoke(self.id, reason as u32);
            let event = Event::revocation(reason, self.id, self.length, self.creator, name);
            self.commons.revocations.push(event);
        }
        self.inner.lock().set_state(State::Revoked(reason));
        self.revoked.notify_all();
        self.pollers.wake_all();
        None
    }

    fn listeners(&self) -> impl Iterator<Item = Arc<dyn Listener>> + '_ {
        self.holders_after(0).map(|(_, holder)| holder.listener)
    }

    /// Those with a greater key. No lock is held between the steps, and nothing is allocated.
    pub(crate) fn holders_after(&self, mut last: u64) -> impl Iterator<Item = (u64, Holder)> + '_ {
        core::iter::from_fn(move || {
            let next = last.checked_add(1)?;
            task::reschedule();
            let inner = self.inner.lock();
            let cursor = inner.listeners.cursor_lower_bound(&next)?;
            let (key, holder) = cursor.current();
            last = *key;
            Some((last, holder.clone()))
        })
    }
}
