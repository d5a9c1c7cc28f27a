// SPDX-License-Identifier: GPL-2.0

//! Adopted ranges: someone else's mapping, which lives only as long as that mapping is unchanged.

use super::{
    bar,
    inspect::{inspect, Inspected},
};
use crate::{
    extent::Extent,
    memory::{Kind, Memory},
    refusal::{self, Outcome},
    region::{Draft, Held, Origin, Region, Registry},
    sys::{
        charged,
        mm::AddressSpace,
        notifier::{Change, Notifier, Watcher},
        params,
    },
    uapi,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
};

/// Faulting pages in can itself count as a change, so one attempt is not enough.
const ATTEMPTS: usize = 8;

impl Watcher for Region {
    fn is_finished(&self) -> bool {
        self.is_revoked()
    }

    /// A NIC cannot fault the pages in again, so every change is final.
    fn before(&self, change: Change) {
        // An adopted range is never pinned, so this cannot fail.
        let _ = self.revoke(match change {
            Change::Unmap => uapi::PEERMEM_REASON_UNMAPPED,
            Change::Protection => uapi::PEERMEM_REASON_PROTECTION_CHANGED,
            Change::Exit => uapi::PEERMEM_REASON_PROCESS_EXITED,
            Change::Other => uapi::PEERMEM_REASON_ZAPPED,
        });
    }
}

/// Whether `ibv_reg_mr` may adopt `memory` for someone who has not opened `/dev/peermem`.
pub(crate) fn check_automatic(memory: &Memory, address: u64) -> Outcome {
    match memory.kind {
        Kind::Bar(_) if !params::adopt_bars() => Err(refusal::ADOPT_BARS_OFF.of(address)),
        Kind::Ram | Kind::Reserved if !params::adopt_ram() => {
            Err(refusal::ADOPT_RAM_OFF.of(address))
        }
        _ => Ok(()),
    }
}

/// Adopts whole pages for one MR.
pub(crate) fn automatically(
    registry: &Arc<Registry>,
    space: &AddressSpace,
    range: Extent,
) -> Outcome<Arc<Held>> {
    adopt(registry, space, range, true, check_automatic)
}

fn adopt(
    registry: &Arc<Registry>,
    space: &AddressSpace,
    range: Extent,
    want_write: bool,
    policy: fn(&Memory, u64) -> Outcome,
) -> Outcome<Arc<Held>> {
    let notifier = Notifier::<Region>::new(space, range.start(), range.length())?;
    for _ in 0..ATTEMPTS {
        let before_reading = notifier.begin();
        let Inspected {
            mut memory,
            writable,
        } = inspect(space, range, want_write)?;
        policy(&memory, range.start())?;
        // A bind, unbind or reset either comes first, or finds the range in the registry.
        let device = memory.bar().map(|bar| bar.device.clone());
        let hold_still = |device| bar::hold_still(device, range.start());
        let _stable = device.as_ref().map(hold_still).transpose()?;
        if let Kind::Bar(bar) = &mut memory.kind {
            // One may have come since the inspection.
            bar.owned = bar.device.is_owned();
            bar::check_usable(bar, &memory.extents)?;
        }
        let draft = Draft {
            source: match memory.kind {
                Kind::Bar(_) => uapi::PEERMEM_SOURCE_ADOPTED_BAR,
                Kind::Ram => uapi::PEERMEM_SOURCE_ADOPTED_RAM,
                Kind::Reserved => uapi::PEERMEM_SOURCE_ADOPTED_OTHER,
            },
            start: range.start(),
            writable,
            memory,
            view: None,
            origin: Origin::Adopted(notifier.clone()),
        };
        let held = bar::check_not_removed(Registry::create(registry, draft)?)?;
        if notifier.arm(before_reading, held.region()) {
            return Ok(held);
        }
    }
    Err(refusal::MAPPING_CHANGED.of(range.start()))
}

/// An address space, and the end of a range in it.
type Key = (usize, u64);

struct Entry {
    range: Extent,
    held: Arc<Held>,
}

/// The ranges that were adopted by ioctl and whose handle is open. None overlaps another.
#[pin_data]
pub(crate) struct Adoptions {
    /// An entry's handle holds the range too, so dropping an entry never releases it.
    #[pin]
    entries: Mutex<RBTree<Key, Entry>>,
}

/// Who has the first addresses of a range.
pub(crate) enum Lookup {
    /// These addresses, which are these offsets of a live adopted range.
    Adopted(Extent, Arc<Held>, Extent),
    Nobody(Extent),
}

/// Keeps an adopted range in [`Adoptions`]. Its owner must hold that range for longer.
pub(crate) struct Claim {
    adoptions: Arc<Adoptions>,
    key: Key,
    id: u64,
}

fn first_overlap(entries: &RBTree<Key, Entry>, space: usize, range: Extent) -> Option<Entry> {
    let cursor = entries.cursor_lower_bound(&(space, range.start().saturating_add(1)))?;
    let (key, entry) = cursor.current();
    (key.0 == space && entry.range.overlaps(range)).then(|| Entry {
        range: entry.range,
        held: entry.held.clone(),
    })
}

impl Adoptions {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let adoptions = pin_init!(Self {
            entries <- new_mutex!(RBTree::new(), "peermem adoptions"),
        });
        Arc::pin_init(adoptions, GFP_KERNEL)
    }

    /// Adopts whole pages of the caller for all its MRs on them.
    pub(crate) fn adopt(
        this: &Arc<Self>,
        registry: &Arc<Registry>,
        range: Extent,
        want_write: bool,
    ) -> Outcome<(Arc<Held>, Claim)> {
        let space = AddressSpace::current()?;
        let held = adopt(registry, &space, range, want_write, |_, _| Ok(()))?;
        let key = (space.identity(), range.end());
        let entry = Entry {
            range,
            held: held.clone(),
        };
        let node = RBTreeNode::new(key, entry, charged())?;

        let mut entries = this.entries.lock();
        while let Some(other) = first_overlap(&entries, key.0, range) {
            if other.held.check_live().is_ok() {
                return Err(refusal::ALREADY_ADOPTED.of(other.held.id));
            }
            entries.remove(&(key.0, other.range.end()));
        }
        entries.insert(node);
        let claim = Claim {
            adoptions: this.clone(),
            key,
            id: held.id,
        };
        Ok((held, claim))
    }

    pub(crate) fn lookup(&self, space: &AddressSpace, range: Extent) -> Lookup {
        let found = first_overlap(&self.entries.lock(), space.identity(), range);
        let Some(entry) = found else {
            return Lookup::Nobody(range);
        };
        if let Some(before) = Extent::between(range.start(), entry.range.start()) {
            return Lookup::Nobody(before);
        }
        let shared = entry.range.intersection(range).unwrap_or(range);
        match entry.range.offsets_of(shared) {
            Some(offsets) if entry.held.check_live().is_ok() => {
                Lookup::Adopted(shared, entry.held, offsets)
            }
            _ => Lookup::Nobody(shared),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut entries = self.adoptions.entries.lock();
        if entries
            .get(&self.key)
            .is_some_and(|entry| entry.held.id == self.id)
        {
            entries.remove(&self.key);
        }
    }
}
