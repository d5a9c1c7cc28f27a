// SPDX-License-Identifier: GPL-2.0

//! Ranges that a process has adopted by ioctl, for all its MRs on them.

use super::making::{adopt, Purpose};
use crate::{
    address::UserAddr,
    allocation::charged,
    extent::{Extent, Position},
    refusal::{self, Outcome},
    region::{Adopted, Registry},
    sys::mm::AddressSpace,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, Mutex},
};

/// An address space, and the end of a range in it.
type Key = (usize, UserAddr);

struct Entry {
    range: Extent<UserAddr>,
    adopted: Arc<Adopted>,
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
    Adopted(Extent<UserAddr>, Arc<Adopted>, Extent),
    Nobody(Extent<UserAddr>),
}

/// Keeps an adopted range in [`Adoptions`]. Its owner must hold that range for longer.
pub(crate) struct Claim {
    adoptions: Arc<Adoptions>,
    key: Key,
    id: u64,
}

fn first_overlap(
    entries: &RBTree<Key, Entry>,
    space: usize,
    range: Extent<UserAddr>,
) -> Option<Entry> {
    let cursor = entries
        .cursor_lower_bound(&(space, UserAddr::new(range.start().get().saturating_add(1))))?;
    let (key, entry) = cursor.current();
    (key.0 == space && entry.range.overlaps(range)).then(|| Entry {
        range: entry.range,
        adopted: entry.adopted.clone(),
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
        range: Extent<UserAddr>,
        writable: bool,
    ) -> Outcome<(Arc<Adopted>, Claim)> {
        let space = AddressSpace::current()?;
        let adopted = adopt(registry, &space, range, Purpose::Handle { writable })?;
        let key = (space.identity(), range.end());
        let entry = Entry {
            range,
            adopted: adopted.clone(),
        };
        let node = RBTreeNode::new(key, entry, charged())?;

        let mut entries = this.entries.lock();
        while let Some(other) = first_overlap(&entries, key.0, range) {
            if other.adopted.check_live().is_ok() {
                return Err(refusal::ALREADY_ADOPTED.of(other.adopted.id));
            }
            entries.remove(&(key.0, other.range.end()));
        }
        entries.insert(node);
        let claim = Claim {
            adoptions: this.clone(),
            key,
            id: adopted.id,
        };
        Ok((adopted, claim))
    }

    pub(crate) fn lookup(&self, space: &AddressSpace, range: Extent<UserAddr>) -> Lookup {
        let found = first_overlap(&self.entries.lock(), space.identity(), range);
        let Some(entry) = found else {
            return Lookup::Nobody(range);
        };
        if let Some(before) = Extent::between(range.start(), entry.range.start()) {
            return Lookup::Nobody(before);
        }
        let shared = entry.range.intersection(range).unwrap_or(range);
        match entry.range.offsets_of(shared) {
            Some(offsets) if entry.adopted.check_live().is_ok() => {
                Lookup::Adopted(shared, entry.adopted, offsets)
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
            .is_some_and(|entry| entry.adopted.id == self.id)
        {
            entries.remove(&self.key);
        }
    }
}
