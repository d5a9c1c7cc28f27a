// SPDX-License-Identifier: GPL-2.0

//! What regions and adopted ranges have in common: the state, the frames and the holders.
//!
//! # Locks
//!
//! `revoking` > the lock of the CPU's access > `inner`. Listeners run under `revoking` alone. An adopted range
//! is revoked from an MMU notifier, so nothing may allocate under its `revoking`.

use super::{
    holders::{Holder, Holders, Listener, Reach, Room},
    log::Event,
    quota::Charges,
    services::RegionServices,
    status::{Name, Place, Reason, Source, State, Status, NO_NAME},
};
use crate::{
    address::PhysAddr,
    allocation::charged,
    extent::Extent,
    memory::{Memory, RECHECK},
    refusal::{self, Outcome},
    sys::{
        fs::file::WaitQueue,
        memory::{frames::Frames, linear::LinearMappings, view::KernelView},
        mm::status_page::StatusPage,
        pci::Address,
        task::{self, Process},
        uevent,
    },
    uapi,
};
use core::mem::offset_of;
use kernel::{
    new_condvar, new_spinlock,
    prelude::*,
    sync::{Arc, CondVar, LockClassKey, Mutex, SpinLock},
};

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
pub(super) struct Backing {
    view: Option<KernelView>,
    linear: Option<Arc<LinearMappings>>,
    frames: Frames,
    /// Whether a driver may have taken references on its pages.
    were_lent: bool,
    _charges: Charges,
}

impl Drop for Backing {
    fn drop(&mut self) {
        if self.were_lent {
            self.frames.wait_for_borrowers();
        }
    }
}

pub(super) struct Inner {
    pub(super) state: State,
    name: Name,
    /// Its name when the revocation began. A forced one can end after the name is gone.
    pub(super) last_name: Name,
    /// Who began the revocation.
    pub(super) revoker: Option<Process>,
    /// Whether anyone has asked for it, first or not.
    pub(super) was_requested: bool,
    /// Whether a revocation has told the listeners.
    pub(super) are_told: bool,
    needs_sync: bool,
    card_losses: u32,
    pub(super) backing: Option<Backing>,
    pub(super) holders: Holders,
    page: Option<StatusPage>,
}

impl Inner {
    fn live_backing(&mut self) -> Outcome<&mut Backing> {
        match (self.state, &mut self.backing) {
            (State::Live, Some(backing)) => Ok(backing),
            (state, _) => Err(refusal::REVOKED.of(state.reason_number())),
        }
    }

    pub(super) fn set_state(&mut self, state: State) {
        self.state = state;
        self.update_page();
    }

    fn update_page(&self) {
        let (state, users) = (self.state, self.holders.users);
        if let Some(page) = &self.page {
            page.store::<{ offset_of!(uapi::peermem_status, lost_cards) }>(users.lost_cards);
            page.store::<{ offset_of!(uapi::peermem_status, card_losses) }>(self.card_losses);
            page.store::<{ offset_of!(uapi::peermem_status, needs_sync) }>(self.needs_sync.into());
            page.store::<{ offset_of!(uapi::peermem_status, reason) }>(state.reason_number());
            page.store::<{ offset_of!(uapi::peermem_status, state) }>(state.number());
        }
    }

    pub(super) fn refuse_new_users(&mut self, reason: Reason, revoker: Option<Process>) {
        self.was_requested |= reason == Reason::Requested;
        if matches!(self.state, State::Live) {
            (self.last_name, self.revoker) = (self.name, revoker);
            self.set_state(State::Revoking(reason));
        }
    }
}

/// A reference to this keeps only the description. It is a holder that keeps the memory.
#[pin_data]
pub(crate) struct RevocableMemory {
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
    pub(crate) services: Arc<RegionServices>,
    /// Held for a whole revocation, which makes that a barrier for every caller.
    #[pin]
    pub(super) revoking: Mutex<()>,
    #[pin]
    pub(super) inner: SpinLock<Inner>,
    #[pin]
    pub(super) revoked: CondVar,
    #[pin]
    pub(crate) pollers: WaitQueue,
}

/// The name and the lockdep class of `revoking`. Regions and adopted ranges have one each, since
/// they sit at different places in the lock order.
pub(super) type LockClass = (&'static CStr, Pin<&'static LockClassKey>);

impl RevocableMemory {
    pub(super) fn new(
        services: &Arc<RegionServices>,
        id: u64,
        draft: Draft,
        class: LockClass,
    ) -> Result<Arc<Self>> {
        let extents = draft.frames.extents();
        let (length, extent_count, first_address) =
            (extents.length(), extents.count(), extents.address_of(0));
        let inner = Inner {
            state: State::Live,
            name: NO_NAME,
            needs_sync: false,
            card_losses: 0,
            last_name: NO_NAME,
            revoker: None,
            was_requested: false,
            are_told: false,
            backing: Some(Backing {
                view: draft.view,
                frames: draft.frames,
                linear: None,
                were_lent: false,
                _charges: draft.charges,
            }),
            holders: Holders::default(),
            page: None,
        };
        let revocable = pin_init!(Self {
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
            services: services.clone(),
            revoking <- Mutex::new((), class.0, class.1),
            inner <- new_spinlock!(inner, "peermem state"),
            revoked <- new_condvar!("peermem revoked"),
            pollers <- WaitQueue::new(),
        });
        Arc::pin_init(revocable, charged())
    }

    pub(crate) fn status(&self) -> Status {
        let inner = self.inner.lock();
        Status {
            state: inner.state,
            users: inner.holders.users,
            name: inner.name,
            needs_sync: inner.needs_sync,
            card_losses: inner.card_losses,
            was_requested: inner.was_requested,
        }
    }

    pub(crate) fn check_live(&self) -> Outcome {
        self.inner.lock().live_backing().map(|_| ())
    }

    /// Whether the CPU may copy without a thought for its caches.
    pub(super) fn is_live_and_coherent(&self) -> bool {
        let inner = self.inner.lock();
        matches!(inner.state, State::Live) && !inner.needs_sync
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
        matches!(self.inner.lock().state, State::Revoked(_))
    }

    pub(super) fn set_name(&self, name: Name) {
        self.inner.lock().name = name;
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
    pub(super) fn frames(&self) -> Outcome<Frames> {
        Ok(self.inner.lock().live_backing()?.frames.clone())
    }

    /// As [`Self::frames`], for a holder that pins them, and so has them while a revocation waits.
    pub(super) fn pinned_frames(&self) -> Option<Frames> {
        Some(self.inner.lock().backing.as_ref()?.frames.clone())
    }

    /// As [`Self::frames`], for a holder that pins them, and gives their pages to other drivers.
    pub(super) fn lend_pages(&self) -> Outcome<Frames> {
        let mut inner = self.inner.lock();
        let backing = inner.live_backing()?;
        backing.were_lent = true;
        Ok(backing.frames.clone())
    }

    pub(crate) fn physical_address(&self, offset: u64) -> Option<PhysAddr> {
        self.frames().ok()?.extents().address_of(offset)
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
        inner.needs_sync = true;
        inner.update_page();
    }

    /// For pinned exports, which keep the memory for as long as they use these.
    pub(super) fn linear_mappings(&self) -> Outcome<Arc<LinearMappings>> {
        if let Some(mappings) = &self.inner.lock().live_backing()?.linear {
            return Ok(mappings.clone());
        }
        let fresh = LinearMappings::new(self.lend_pages()?, self.memory.cache)?;
        let mut inner = self.inner.lock();
        let linear = &mut inner.live_backing()?.linear;
        Ok(linear.get_or_insert_with(|| fresh.clone()).clone())
    }

    /// As [`Self::frames`], with kernel addresses. Those of a device are made once, for all users.
    pub(super) fn kernel_view(&self) -> Outcome<KernelView> {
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
        let fresh = KernelView::remap(&self.services.remappings, &frames, self.memory.cache)?;
        let mut inner = self.inner.lock();
        Ok(inner
            .live_backing()?
            .view
            .get_or_insert_with(|| fresh.clone())
            .clone())
    }

    /// Returns its key. Fails if the revocation has begun.
    pub(super) fn subscribe(&self, listener: Listener, reach: Option<Reach>) -> Outcome<u64> {
        let (room, process) = (Room::new(charged())?, Process::current());
        let mut inner = self.inner.lock();
        inner.live_backing()?;
        let holder = Holder {
            listener,
            process,
            reach,
        };
        Ok(inner.holders.add(room, holder))
    }

    /// Tells holders that `card` no longer fills or reads the memory. With a `note`, the card is listed
    /// as lost until [`Self::forget_loss`].
    pub(crate) fn report_loss(&self, card: Address, reason: Reason, note: Option<Holder>) {
        // Without memory for the note, the count and the event still tell.
        let note = note.and_then(|note| Some((Room::new(GFP_KERNEL).ok()?, note)));
        let name = {
            let mut inner = self.inner.lock();
            if !matches!(inner.state, State::Live) {
                return;
            }
            if let Some((node, note)) = note {
                inner.holders.add_lost(node, card, note);
            }
            inner.card_losses = inner.card_losses.wrapping_add(1);
            inner.update_page();
            inner.name
        };
        let (cause, by) = (reason as u32, reason.author());
        let mut event = Event::revocation(cause, self.id, self.length, self.creator, name, by);
        event.card = Some(card);
        self.services.losses.push(event);
        self.pollers.wake_all();
        self.announce(c"lost-card", &name, cause);
    }

    /// Sends a uevent if it has a name, which an adopted range never has.
    pub(crate) fn announce(&self, event: &CStr, name: &Name, reason: u32) {
        if *name != NO_NAME {
            uevent::about_region(event, name, self.id, reason);
        }
    }

    pub(crate) fn has_lost(&self, card: Address) -> bool {
        self.inner.lock().holders.has_lost(card)
    }

    /// Returns whether `card` was listed as lost.
    pub(crate) fn forget_loss(&self, card: Address) -> bool {
        let mut inner = self.inner.lock();
        let was_lost = inner.holders.remove_lost(card);
        inner.update_page();
        was_lost
    }

    /// Begins a revocation, which the caller must see to its end. It takes only a spinlock.
    pub(crate) fn refuse_new_users(&self, reason: Reason) {
        let revoker = reason.author();
        self.inner.lock().refuse_new_users(reason, revoker);
    }

    /// Reads each holder with a greater key, under a spinlock. No lock is held between the steps, and
    /// nothing is allocated.
    pub(crate) fn holders_after<'a, T>(
        &'a self,
        mut last: u64,
        read: impl Fn(&Holder) -> T + 'a,
    ) -> impl Iterator<Item = (u64, T)> + 'a {
        core::iter::from_fn(move || {
            task::reschedule();
            let next = self.inner.lock().holders.after(last, &read)?;
            last = next.0;
            Some(next)
        })
    }
}
