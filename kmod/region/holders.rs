// SPDX-License-Identifier: GPL-2.0

//! Those whom a revocation must stop, and the list of them.

use crate::extent::Extent;
use crate::sys::{
    dma::{cut::Cut, Device, DeviceName, NO_DEVICE_NAME},
    dmabuf::invalidator::DmaBufInvalidator,
    mm::cpu_access::CpuAccess,
    pci::Address,
    peer::invalidator::MrInvalidator,
    task::Process,
};
use kernel::{
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::Arc,
};

/// Stopping one never waits for anything that a process controls. It may come after its subscription
/// was dropped, and from several regions at once.
#[derive(Clone)]
pub(crate) enum Listener {
    Mr(Arc<MrInvalidator>),
    /// The dma-buf of a region.
    DmaBuf(Arc<DmaBufInvalidator>),
    /// One that keeps a revocation from ending, until it is released.
    PinnedDmaBuf(Arc<DmaBufInvalidator>),
    /// That of an adopted range, whose revocation must not take the dma-buf's lock.
    AdoptedDmaBuf(Arc<DmaBufInvalidator>),
    /// One mapping of such a dma-buf, which only its importer can end. A revocation ends when it has.
    Lingering(Arc<DmaBufInvalidator>),
    /// One mapping that the IOMMU can take back.
    Cut(Arc<Cut>),
    /// The module's own mappings and copies.
    Cpu(Arc<CpuAccess>),
    /// This and the rest are only listed; one of the above stops their device, if anything can.
    Importer,
    /// Direct I/O, which nothing can stop.
    Transfer,
    Card {
        pins: bool,
        is_held_back: bool,
    },
    LostCard,
}

/// The order in which listeners are stopped.
#[derive(Clone, Copy)]
enum Turn {
    Devices,
    /// Emptying page tables takes long.
    PageTables,
    /// A GPU driver can hold the lock of a pinned dma-buf while it waits for a fence.
    Pinned,
    Never,
}

impl Turn {
    fn key(self, number: u64) -> u64 {
        ((self as u64) << 62) | number
    }
}

impl Listener {
    fn turn(&self) -> Turn {
        match self {
            Self::Cpu(_) => Turn::PageTables,
            Self::PinnedDmaBuf(_) => Turn::Pinned,
            Self::LostCard => Turn::Never,
            _ => Turn::Devices,
        }
    }

    /// Stops its device, or tells it to stop.
    pub(super) fn stop(&self) {
        match self {
            Self::Mr(invalidator) => invalidator.invalidate(),
            Self::DmaBuf(invalidator) | Self::PinnedDmaBuf(invalidator) => invalidator.invalidate(),
            Self::AdoptedDmaBuf(invalidator) | Self::Lingering(invalidator) => {
                invalidator.invalidate_later()
            }
            Self::Cut(cut) => cut.cut(),
            Self::Cpu(cpu_access) => cpu_access.close(),
            Self::Importer | Self::Transfer | Self::Card { .. } | Self::LostCard => {}
        }
    }

    /// Waits for what [`Self::stop`] only began.
    pub(super) fn wait_until_stopped(&self) {
        if let Self::DmaBuf(invalidator) | Self::PinnedDmaBuf(invalidator) = self {
            invalidator.drain();
        }
    }

    /// Whether a device has stopped once a revocation has told this and waited for it.
    pub(super) fn stops_its_driver(&self) -> bool {
        matches!(self, Self::Mr(_) | Self::DmaBuf(_) | Self::PinnedDmaBuf(_))
    }

    /// Whether the memory stays for as long as this does.
    pub(crate) fn pins(&self) -> bool {
        matches!(
            self,
            Self::PinnedDmaBuf(_) | Self::Transfer | Self::Card { pins: true, .. }
        )
    }

    /// How many mappings its devices keep although they were told to stop.
    pub(super) fn pinning_mappings(&self) -> usize {
        match self {
            Self::PinnedDmaBuf(invalidator) => invalidator.pinning_mappings(),
            _ => self.pins().into(),
        }
    }
}

/// What a holder's device can do, for those who list it.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    /// They may go round the memory once more.
    pub(crate) offsets: Extent,
    pub(crate) writable: bool,
    pub(crate) device: DeviceName,
}

impl Reach {
    pub(crate) fn new(offsets: Extent, writable: bool, device: Option<&Device>) -> Self {
        Self {
            offsets,
            writable,
            device: device.map_or(NO_DEVICE_NAME, Device::name),
        }
    }
}

/// A listener, and who has subscribed it.
#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) listener: Listener,
    pub(crate) process: Process,
    /// `None` until it is known.
    pub(crate) reach: Option<Reach>,
}

/// How many listeners of each kind there are, stopped or not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Users {
    pub(crate) mrs: u32,
    pub(crate) dmabufs: u32,
    pub(crate) pinned: u32,
    pub(crate) cards: u32,
    pub(crate) pinning_cards: u32,
    pub(crate) held_back: u32,
    pub(crate) lost_cards: u32,
    pub(crate) transfers: u32,
    pub(super) lingering: u32,
}

impl Users {
    pub(super) fn pin(&self) -> bool {
        self.pinned != 0 || self.pinning_cards != 0 || self.transfers != 0
    }

    fn count(&mut self, listener: &Listener, change: i32) {
        let apply = |count: &mut u32| *count = count.saturating_add_signed(change);
        match *listener {
            Listener::Mr(_) => apply(&mut self.mrs),
            Listener::DmaBuf(_) | Listener::AdoptedDmaBuf(_) => apply(&mut self.dmabufs),
            Listener::PinnedDmaBuf(_) => {
                apply(&mut self.dmabufs);
                apply(&mut self.pinned);
            }
            Listener::Card { pins, is_held_back } => {
                apply(match is_held_back {
                    true => &mut self.held_back,
                    false => &mut self.cards,
                });
                if pins {
                    apply(&mut self.pinning_cards);
                }
            }
            Listener::Transfer => apply(&mut self.transfers),
            Listener::LostCard => apply(&mut self.lost_cards),
            Listener::Lingering(_) => apply(&mut self.lingering),
            Listener::Cut(_) | Listener::Cpu(_) | Listener::Importer => {}
        }
    }
}

/// Memory for one more holder, taken before the lock.
pub(super) type Room = RBTreeNodeReservation<u64, Holder>;

/// In the order in which they are stopped. No key is zero.
#[derive(Default)]
pub(super) struct Holders {
    by_key: RBTree<u64, Holder>,
    last_number: u64,
    pub(super) users: Users,
}

impl Holders {
    pub(super) fn add(&mut self, room: Room, holder: Holder) -> u64 {
        self.last_number = self.last_number.wrapping_add(1);
        let key = holder.listener.turn().key(self.last_number);
        self.insert(room, key, holder);
        key
    }

    fn insert(&mut self, room: Room, key: u64, holder: Holder) {
        self.users.count(&holder.listener, 1);
        self.by_key.insert(room.into_node(key, holder));
    }

    pub(super) fn remove(&mut self, key: u64) -> Option<Listener> {
        let Holder { listener, .. } = self.by_key.remove(&key)?;
        self.users.count(&listener, -1);
        Some(listener)
    }

    pub(super) fn hold_back(&mut self, key: u64) {
        if let Some(Holder { listener, .. }) = self.by_key.get_mut(&key) {
            self.users.count(listener, -1);
            if let Listener::Card { is_held_back, .. } = listener {
                *is_held_back = true;
            }
            self.users.count(listener, 1);
        }
    }

    pub(super) fn describe(&mut self, key: u64, reach: Reach) {
        if let Some(holder) = self.by_key.get_mut(&key) {
            holder.reach = Some(reach);
        }
    }

    pub(super) fn has_lost(&self, card: Address) -> bool {
        self.by_key.get(&Turn::Never.key(card.number())).is_some()
    }

    pub(super) fn add_lost(&mut self, room: Room, card: Address, holder: Holder) {
        self.remove_lost(card);
        self.insert(room, Turn::Never.key(card.number()), holder);
    }

    pub(super) fn remove_lost(&mut self, card: Address) -> bool {
        self.remove(Turn::Never.key(card.number())).is_some()
    }

    pub(super) fn after<T>(&self, key: u64, read: impl Fn(&Holder) -> T) -> Option<(u64, T)> {
        let cursor = self.by_key.cursor_lower_bound(&key.checked_add(1)?)?;
        let (key, holder) = cursor.current();
        Some((*key, read(holder)))
    }
}
