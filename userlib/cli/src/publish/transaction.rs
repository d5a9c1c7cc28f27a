// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names, devices and attachments that are all kept, or all undone.

use std::collections::HashMap;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use peermem::{Control, Info, PciAddress, Region, TakenDevice};

use crate::{output, spec::Spec};

/// Each handle also maps a page, and Linux allows a process 65,530 mappings by default.
const MOST_WAITING: u64 = 16_384;

/// Where a region's node comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Node {
    New,
    /// It is that of a revoked region with the same name.
    Renewed,
    /// It is new, and the region that has the name is removed first.
    Replaced,
    /// It stays, and so does its region, which only lacks its card.
    Kept,
}

impl Node {
    pub fn verb(self) -> &'static str {
        match self {
            Self::New => "created",
            Self::Renewed => "renewed",
            Self::Replaced => "replaced",
            Self::Kept => "kept",
        }
    }
}

/// Dropping it without [`Self::commit`] revokes its regions, removes the nodes that it made, and then
/// gives its devices back. A replacement stays, since the region before it is gone.
pub struct Transaction<'a> {
    control: &'a Control,
    /// Regions wait here without a name, so that nobody sees them if a later one fails. Each takes
    /// a descriptor, so when `room` of them wait they are published early.
    waiting: Vec<(Spec, Node, Region)>,
    room: usize,
    published: Vec<(String, Node, u64)>,
    made: HashMap<String, Info>,
    /// The ids of its own regions, and their cards.
    attached: Vec<(u64, PciAddress)>,
    taken: Vec<TakenDevice>,
}

impl<'a> Transaction<'a> {
    pub fn begin(control: &'a Control) -> Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let limit = setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard);
        Ok(Self {
            control,
            waiting: Vec::new(),
            room: (limit / 2).min(MOST_WAITING) as usize,
            published: Vec::new(),
            made: HashMap::new(),
            attached: Vec::new(),
            taken: Vec::new(),
        })
    }

    pub fn add(&mut self, spec: Spec, node: Node, region: Region) -> Result<()> {
        self.waiting.push((spec, node, region));
        if self.waiting.len() >= self.room {
            self.publish_waiting()?;
        }
        Ok(())
    }

    pub fn attach(&mut self, spec: &Spec, node: Node, region: &Region) -> Result<()> {
        let Some(card) = spec.card else { return Ok(()) };
        block_signals()?;
        region.attach(card, spec.address_bits)?;
        if node != Node::Kept {
            self.attached.push((region.id(), card));
        }
        Ok(())
    }

    pub fn take(&mut self, device: PciAddress) -> Result<()> {
        block_signals()?;
        self.taken.push(TakenDevice::take(device)?);
        Ok(())
    }

    /// Returns the regions by name.
    pub fn commit(mut self) -> Result<HashMap<String, Info>> {
        self.publish_waiting()?;
        self.published.clear();
        self.attached.clear();
        self.taken.drain(..).for_each(TakenDevice::keep);
        Ok(std::mem::take(&mut self.made))
    }

    fn publish_waiting(&mut self) -> Result<()> {
        block_signals()?;
        for (spec, node, region) in self.waiting.drain(..) {
            let succeeds = spec.card.is_some() && matches!(node, Node::Renewed | Node::Replaced);
            let old = succeeds
                .then(|| Region::open_read_only(&spec.name))
                .transpose()?;
            if node == Node::Replaced {
                self.control.unpublish(&spec.name)?;
            }
            match (node, spec.allow_pin) {
                (Node::Kept, _) => Ok(()),
                (Node::Renewed, pinnable) => region.renew(&spec.name, pinnable),
                (_, true) => region.publish_pinnable(&spec.name, spec.permissions()),
                (_, false) => region.publish(&spec.name, spec.permissions()),
            }?;
            // Nothing else would end the old attachment. Its addresses are held back, if it has any.
            if let Some((old, card)) = old.zip(spec.card) {
                let _ = old.detach(card);
            }
            self.published.push((spec.name.clone(), node, region.id()));
            self.made.insert(spec.name, region.info()?);
        }
        Ok(())
    }
}

/// From the first change on, dying would leave half of the work in place.
pub fn block_signals() -> nix::Result<()> {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM]).thread_block()
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let note = |undone: peermem::Result<()>| {
            if let Err(error) = undone {
                output::note(&format!("peermem: while undoing: {error}"));
            }
        };
        for &(id, card) in &self.attached {
            note(self.control.detach(id, card));
        }
        for (name, node, id) in &self.published {
            note(match node {
                Node::Kept => continue,
                Node::Renewed => self.control.revoke_id(*id),
                Node::New => self.control.unpublish(name),
                Node::Replaced => {
                    output::note(&format!(
                        "peermem: {name:?} was replaced already, and stays so"
                    ));
                    continue;
                }
            });
        }
    }
}
