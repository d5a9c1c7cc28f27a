// SPDX-License-Identifier: GPL-2.0

//! Regions that have a name and a node, `/dev/peermem-NAME`, and outlive their creator.

use crate::{
    allocation::charged,
    refusal::{self, Outcome},
    region::{Name, Region, NO_NAME},
    rights::Rights,
    sys::fs::node::{Access, DeviceNode, DeviceNodes},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

struct Publication {
    region: Arc<Region>,
    rights: Rights,
    _node: DeviceNode,
}

struct Table {
    by_minor: RBTree<u32, Publication>,
    by_name: RBTree<Name, u32>,
}

impl Table {
    fn named(&self, name: &Name) -> Option<(u32, &Arc<Region>)> {
        let minor = *self.by_name.get(name)?;
        Some((minor, &self.by_minor.get(&minor)?.region))
    }
}

fn check_publishable(region: &Region) -> Outcome {
    region.check_live()?;
    if region.status().name != NO_NAME {
        return Err(refusal::ALREADY_PUBLISHED.of(region.id));
    }
    Ok(())
}

#[pin_data]
pub(crate) struct Published {
    /// Held while a node comes or goes, but never across a revocation.
    #[pin]
    table: Mutex<Table>,
    nodes: DeviceNodes,
}

impl Published {
    pub(crate) fn new(nodes: DeviceNodes) -> impl PinInit<Self> {
        let table = Table {
            by_minor: RBTree::new(),
            by_name: RBTree::new(),
        };
        pin_init!(Self {
            table <- new_mutex!(table, "peermem published"),
            nodes,
        })
    }

    /// The node grants at most `rights`.
    pub(crate) fn add(
        &self,
        region: &Arc<Region>,
        rights: Rights,
        name: Name,
        access: Access,
    ) -> Outcome {
        let text = CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?;
        let minor_slot = RBTreeNodeReservation::new(charged())?;
        let name_slot = RBTreeNodeReservation::new(charged())?;

        let mut table = self.table.lock();
        check_publishable(region)?;
        if let Some((_, other)) = table.named(&name) {
            return Err(refusal::NAME_TAKEN.of(other.id));
        }
        let is_free = |minor: &u32| table.by_minor.get(minor).is_none();
        let minor = self.nodes.fresh_minors().find(is_free).ok_or(EDQUOT)?;
        let publication = Publication {
            region: region.clone(),
            rights,
            _node: self.nodes.add(text, minor, access)?,
        };
        table
            .by_minor
            .insert(minor_slot.into_node(minor, publication));
        table.by_name.insert(name_slot.into_node(name, minor));
        region.set_name(name);
        Ok(())
    }

    /// Puts `region` behind the node of `name`, whose own region must no longer be live.
    pub(crate) fn renew(&self, region: &Arc<Region>, rights: Rights, name: Name) -> Outcome {
        let mut table = self.table.lock();
        check_publishable(region)?;
        let minor = *table.by_name.get(&name).ok_or(refusal::NOT_FOUND)?;
        let publication = table.by_minor.get_mut(&minor).ok_or(refusal::NOT_FOUND)?;
        if publication.region.check_live().is_ok() {
            return Err(refusal::NAME_TAKEN.of(publication.region.id));
        }
        let old = core::mem::replace(&mut publication.region, region.clone());
        publication.rights = rights;
        old.set_name(NO_NAME);
        region.set_name(name);
        // Letting go of the old one can wait for its revocation.
        drop(table);
        region.announce(c"renewed", &name, 0);
        Ok(())
    }

    pub(crate) fn named(&self, name: &Name) -> Option<Arc<Region>> {
        self.table
            .lock()
            .named(name)
            .map(|(_, region)| region.clone())
    }

    /// Takes `name` from `region`. If another region has the name by now, it returns that instead.
    pub(crate) fn remove(&self, name: &Name, region: &Region) -> Option<Arc<Region>> {
        let mut table = self.table.lock();
        let (minor, holder) = table.named(name)?;
        if holder.id != region.id {
            return Some(holder.clone());
        }
        table.by_name.remove(name);
        table.by_minor.remove(&minor);
        region.set_name(NO_NAME);
        None
    }

    /// The region behind a node, and the most that the node grants.
    pub(crate) fn find(&self, minor: u32) -> Option<(Arc<Region>, Rights)> {
        let table = self.table.lock();
        let publication = table.by_minor.get(&minor)?;
        Some((publication.region.clone(), publication.rights))
    }
}
