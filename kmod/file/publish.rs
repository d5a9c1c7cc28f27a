// SPDX-License-Identifier: GPL-2.0

//! Regions that have a name and a node, `/dev/peermem-NAME`, and outlive their creator.

use super::{
    handle::Handle,
    ioctl::{self, check_reserved, require_admin},
};
use crate::{
    refusal::{self, Outcome},
    region::{Held, Name, NO_NAME},
    sys::{
        charged,
        node::{Access, Node, Nodes},
        task::{Group, User},
    },
    uapi,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

struct Publication {
    held: Arc<Held>,
    writable: bool,
    _node: Node,
}

struct Table {
    by_minor: RBTree<u32, Publication>,
    by_name: RBTree<Name, u32>,
}

impl Table {
    fn named(&self, name: &Name) -> Option<(u32, &Arc<Held>)> {
        let minor = *self.by_name.get(name)?;
        Some((minor, &self.by_minor.get(&minor)?.held))
    }
}

#[pin_data]
pub(crate) struct Published {
    /// Held while a node comes or goes, but never across a revocation.
    #[pin]
    table: Mutex<Table>,
    nodes: Nodes,
}

/// The name with zeros after it. It becomes a path, and is printed, so the rule is strict.
fn check_name(given: &Name) -> Outcome<Name> {
    let mut name = NO_NAME;
    for (offset, (&byte, slot)) in given.iter().zip(&mut name).enumerate() {
        match byte {
            0 if offset > 0 => return Ok(name),
            b'_' | b'.' | b'-' if offset > 0 => *slot = byte,
            _ if byte.is_ascii_alphanumeric() => *slot = byte,
            _ => return Err(refusal::BAD_NAME.of(offset as u64)),
        }
    }
    Err(refusal::BAD_NAME.of(size_of::<Name>().saturating_sub(1) as u64))
}

fn check_access(call: &uapi::peermem_publish) -> Outcome<Access> {
    Ok(Access {
        owner: User::from_caller(call.uid).ok_or(refusal::UNKNOWN_VALUE.of(call.uid))?,
        group: Group::from_caller(call.gid).ok_or(refusal::UNKNOWN_VALUE.of(call.gid))?,
        mode: match call.mode {
            0 => 0o600,
            mode if mode & !0o666 == 0 => mode as u16,
            mode => return Err(refusal::UNKNOWN_VALUE.of(mode)),
        },
    })
}

impl Published {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        let table = Table {
            by_minor: RBTree::new(),
            by_name: RBTree::new(),
        };
        try_pin_init!(Self {
            table <- new_mutex!(table, "peermem published"),
            nodes: Nodes::new::<Handle>()?,
        })
    }

    pub(super) fn add(
        &self,
        held: &Arc<Held>,
        writable: bool,
        call: &uapi::peermem_publish,
    ) -> Outcome {
        require_admin()?;
        check_reserved(call.reserved)?;
        let (name, access) = (check_name(&call.name)?, check_access(call)?);
        let text = CStr::from_bytes_until_nul(&name).map_err(|_| EINVAL)?;
        let minor_slot = RBTreeNodeReservation::new(charged())?;
        let name_slot = RBTreeNodeReservation::new(charged())?;

        let mut table = self.table.lock();
        held.check_live()?;
        if held.status().name != NO_NAME {
            return Err(refusal::ALREADY_PUBLISHED.of(held.id));
        }
        if let Some((_, other)) = table.named(&name) {
            return Err(refusal::NAME_TAKEN.of(other.id));
        }
        let is_free = |minor: &u32| table.by_minor.get(minor).is_none();
        let minor = self.nodes.fresh_minors().find(is_free).ok_or(EDQUOT)?;
        let publication = Publication {
            held: held.clone(),
            writable,
            _node: self.nodes.add(text, minor, access)?,
        };
        table
            .by_minor
            .insert(minor_slot.into_node(minor, publication));
        table.by_name.insert(name_slot.into_node(name, minor));
        held.set_name(name);
        Ok(())
    }

    pub(super) fn remove(&self, call: &mut uapi::peermem_unpublish) -> Outcome {
        require_admin()?;
        let name = check_name(&call.name)?;
        let found = self.table.lock().named(&name).map(|(_, held)| held.clone());
        let held = found.ok_or(refusal::NOT_FOUND)?;
        ioctl::revoke(&held, uapi::PEERMEM_REASON_UNPUBLISHED, &mut call.header)?;

        let mut table = self.table.lock();
        // Someone may have removed it meanwhile, and even given the name to another region.
        if let Some((minor, _)) = table.named(&name).filter(|(_, now)| now.id == held.id) {
            table.by_name.remove(&name);
            table.by_minor.remove(&minor);
            held.set_name(NO_NAME);
        }
        Ok(())
    }

    /// The region behind a node, and whether the node may grant writing.
    pub(super) fn find(&self, minor: u32) -> Option<(Arc<Held>, bool)> {
        let table = self.table.lock();
        let publication = table.by_minor.get(&minor)?;
        Some((publication.held.clone(), publication.writable))
    }
}
