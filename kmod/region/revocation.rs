// SPDX-License-Identifier: GPL-2.0

//! Stopping all users of a region or an adopted range, and giving its memory back.

use super::{
    holders::Listener,
    log::Event,
    revocable::RevocableMemory,
    status::{Reason, State},
};
use crate::{
    refusal::{self, Outcome},
    sys::{task, trace},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// A pinned dma-buf, a pinning card or direct I/O makes it fail and change nothing.
    UnlessPinned,
    Force,
    /// As `Force`, but the end of the last lingering mapping ends the revocation. That takes its
    /// dma-buf's lock, which an MMU notifier must not wait for.
    WithoutWaiting,
}

pub(crate) enum Revocation {
    /// No device and no mapping of ours can reach the memory.
    Complete,
    /// The last of these to let go ends the revocation. Only a region of RAM can have any.
    Pinned { dmabufs: u32, mappings: u64 },
}

impl RevocableMemory {
    /// Stops every user that can be stopped. Each caller returns only when that is done.
    pub(crate) fn revoke(&self, reason: Reason, mode: Mode) -> Outcome<Revocation> {
        let (revoker, revoking) = (reason.author(), self.revoking.lock());
        let were_told = {
            let mut inner = self.inner.lock();
            let users = inner.holders.users;
            if mode == Mode::UnlessPinned && users.pin() {
                return Err(match (users.pinned, users.pinning_cards) {
                    (0, 0) => refusal::IN_TRANSFER.of(users.transfers),
                    (0, cards) => refusal::CARD_ATTACHED.of(cards),
                    (pinned, _) => refusal::PINNED.of(pinned),
                });
            }
            inner.refuse_new_users(reason, revoker);
            core::mem::replace(&mut inner.are_told, true)
        };
        if !were_told {
            self.stop_users();
            if reason != Reason::Released {
                self.services.stops.push(self.event());
            }
        }
        let revocation = self.give_back();
        drop(revoking);
        if mode != Mode::WithoutWaiting {
            drop(task::wait_until(&self.inner, &self.revoked, |inner| {
                matches!(inner.state, State::Revoked(_)) || inner.holders.users.pin()
            }));
        }
        Ok(revocation)
    }

    pub(super) fn unsubscribe(&self, key: u64) {
        let mut inner = self.inner.lock();
        let listener = inner.holders.remove(key);
        let is_unfinished = matches!(inner.state, State::Revoking(_));
        drop(inner);
        let held_it_up = |it: Listener| it.pins() || matches!(it, Listener::Lingering(_));
        if is_unfinished && listener.is_some_and(held_it_up) {
            let _revoking = self.revoking.lock();
            self.give_back();
        }
    }

    /// What the logs say of a revocation that has begun.
    fn event(&self) -> Event {
        let inner = self.inner.lock();
        let (cause, name) = (inner.state.reason_number(), inner.last_name);
        Event::revocation(
            cause,
            self.id,
            self.length,
            self.creator,
            name,
            inner.revoker,
        )
    }

    fn listeners(&self) -> impl Iterator<Item = Listener> + '_ {
        self.holders_after(0, |holder| holder.listener.clone())
            .map(|(_, listener)| listener)
    }

    /// Everyone is told before anyone is waited for, so that one slow importer keeps no other user
    /// going.
    fn stop_users(&self) {
        self.listeners().for_each(|listener| listener.stop());
        if self.inner.lock().holders.users.dmabufs != 0 {
            self.listeners()
                .for_each(|listener| listener.wait_until_stopped());
        }
    }

    /// Ends a revocation whose users have all stopped.
    fn give_back(&self) -> Revocation {
        let mut inner = self.inner.lock();
        let users = inner.holders.users;
        let reason = match inner.state {
            State::Revoking(reason) if inner.are_told && users.lingering == 0 => reason,
            _ => return Revocation::Complete,
        };
        if users.pin() {
            drop(inner);
            let mappings = self.listeners().map(|it| it.pinning_mappings() as u64);
            return Revocation::Pinned {
                dmabufs: users.pinned,
                mappings: mappings.fold(0, u64::saturating_add),
            };
        }
        let (backing, name) = (inner.backing.take(), inner.last_name);
        drop(inner);
        drop(backing);

        if reason != Reason::Released {
            trace::revoke(self.id, reason as u32);
            self.services.revocations.push(self.event());
        }
        self.inner.lock().set_state(State::Revoked(reason));
        self.revoked.notify_all();
        self.pollers.wake_all();
        self.announce(c"revoked", &name, reason as u32);
        Revocation::Complete
    }
}
