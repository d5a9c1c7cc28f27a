// SPDX-License-Identifier: GPL-2.0

//! The PCI functions whose BARs an administrator has closed to new regions and adopted ranges.

use crate::{
    allocation::charged,
    memory::Memory,
    refusal::{self, Outcome},
    sys::pci::Address,
};
use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::SpinLock,
};

/// It holds addresses, since a rescan makes another device of the same card.
#[pin_data]
pub(crate) struct Withheld {
    #[pin]
    addresses: SpinLock<RBTree<Address, ()>>,
}

impl Withheld {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            addresses <- new_spinlock!(RBTree::new(), "peermem withheld"),
        })
    }

    pub(crate) fn has(&self, address: Address) -> bool {
        self.addresses.lock().get(&address).is_some()
    }

    /// Returns whether it was withheld already.
    pub(crate) fn add(&self, address: Address) -> Result<bool> {
        let node = RBTreeNode::new(address, (), charged())?;
        Ok(self.addresses.lock().insert(node).is_some())
    }

    /// Returns whether it was withheld.
    pub(crate) fn remove(&self, address: Address) -> bool {
        self.addresses.lock().remove(&address).is_some()
    }

    pub(crate) fn check(&self, memory: &Memory) -> Outcome {
        match memory.bar() {
            Some(bar) if self.has(bar.device.address()) => Err(refusal::DEVICE_WITHHELD),
            _ => Ok(()),
        }
    }
}
