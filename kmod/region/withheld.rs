// SPDX-License-Identifier: GPL-2.0

//! The PCI functions whose memory is closed to new users: by an administrator, or for sleep.

use crate::{
    allocation::charged,
    memory::Memory,
    refusal::{self, Outcome},
    sys::{module::ModuleRef, pci::Address},
};
use kernel::{
    new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Full, Relaxed},
        SpinLock,
    },
};

/// It holds addresses, since a rescan makes another device of the same card.
#[pin_data]
pub(crate) struct Withheld {
    /// Each holds the module, since a reload would forget it.
    #[pin]
    addresses: SpinLock<RBTree<Address, ModuleRef>>,
    /// The registry's lock orders this against a search for new regions.
    is_asleep: Atomic<bool>,
}

impl Withheld {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            addresses <- new_spinlock!(RBTree::new(), "peermem withheld"),
            is_asleep: Atomic::new(false),
        })
    }

    pub(crate) fn has(&self, address: Address) -> bool {
        self.addresses.lock().get(&address).is_some()
    }

    /// Returns whether it was withheld already.
    pub(crate) fn add(&self, address: Address) -> Result<bool> {
        let node = RBTreeNode::new(address, ModuleRef::new()?, charged())?;
        Ok(self.addresses.lock().insert(node).is_some())
    }

    /// Returns whether it was withheld.
    pub(crate) fn remove(&self, address: Address) -> bool {
        self.addresses.lock().remove(&address).is_some()
    }

    pub(crate) fn first_from(&self, address: Address) -> Option<Address> {
        let addresses = self.addresses.lock();
        Some(*addresses.cursor_lower_bound(&address)?.current().0)
    }

    pub(crate) fn set_asleep(&self, is_asleep: bool) {
        self.is_asleep.xchg(is_asleep, Full);
    }

    pub(crate) fn check_card(&self, address: Address) -> Outcome {
        self.check_awake()?;
        self.check_admitted(address)
    }

    pub(crate) fn check(&self, memory: &Memory) -> Outcome {
        memory.bar().map_or(Ok(()), |_| self.check_awake())?;
        let mut devices = memory.devices();
        devices.try_for_each(|device| self.check_admitted(device.address()))
    }

    fn check_awake(&self) -> Outcome {
        match self.is_asleep.load(Relaxed) {
            true => Err(refusal::ASLEEP),
            false => Ok(()),
        }
    }

    fn check_admitted(&self, address: Address) -> Outcome {
        match self.has(address) {
            true => Err(refusal::DEVICE_WITHHELD),
            false => Ok(()),
        }
    }
}
