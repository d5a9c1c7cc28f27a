// SPDX-License-Identifier: GPL-2.0

//! The interrupts of the cards that we own, each as a descriptor.

use crate::{
    allocation::charged,
    refusal::{self, Outcome},
    region::Registry,
    source::bar::Permit,
    sys::{
        fs::{
            counter::{self, Counter},
            file::NewFile,
        },
        pci::{
            self,
            vectors::{Handler, Vectors},
            Address,
        },
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, Mutex},
};

/// A card, and the index of a vector.
type Key = (Address, u32);

#[pin_data]
pub(crate) struct Interrupts {
    /// It comes after a card's lock. A close takes only this, so an exit never waits for a reset.
    #[pin]
    handlers: Mutex<RBTree<Key, Handler>>,
}

/// What the descriptor holds.
struct Vector {
    interrupts: Arc<Interrupts>,
    key: Key,
    counter: Arc<Counter>,
}

impl AsRef<Counter> for Vector {
    fn as_ref(&self) -> &Counter {
        &self.counter
    }
}

impl Drop for Vector {
    fn drop(&mut self) {
        let mut handlers = self.interrupts.handlers.lock();
        // If it has hung up, the vector may be someone else's by now.
        let is_ours = |it: &Handler| Arc::ptr_eq(&it.counter, &self.counter);
        if handlers.get(&self.key).is_some_and(is_ours) {
            drop(handlers.remove(&self.key));
        }
    }
}

/// The first of a card's handlers.
fn first_of(handlers: &RBTree<Key, Handler>, card: Address) -> Option<(Key, Arc<Vectors>)> {
    let cursor = handlers.cursor_lower_bound(&(card, 0))?;
    let (key, handler) = cursor.current();
    (key.0 == card).then(|| (*key, handler.vectors.clone()))
}

impl Interrupts {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let interrupts = pin_init!(Self {
            handlers <- new_mutex!(RBTree::new(), "peermem interrupts"),
        });
        Arc::pin_init(interrupts, GFP_KERNEL)
    }

    pub(crate) fn open(
        this: &Arc<Self>,
        _: Permit,
        registry: &Registry,
        card: &pci::Device,
        (index, count): (u32, u32),
    ) -> Outcome<NewFile> {
        if index >= count {
            return Err(refusal::NO_SUCH_VECTOR.of(index).against(count));
        }
        let (key, counter) = ((card.address(), index), Counter::new()?);
        let file = counter::open(Vector {
            interrupts: this.clone(),
            key,
            counter: counter.clone(),
        })?;
        let room = RBTreeNodeReservation::new(charged())?;

        let locked = card.lock()?;
        let mut handlers = this.handlers.lock();
        registry.services.withheld.check_card(key.0)?;
        let vectors = match first_of(&handlers, key.0) {
            None => Vectors::new(&locked, count)?,
            Some((_, it)) if it.count != count => {
                return Err(refusal::OTHER_VECTOR_COUNT.of(count).against(it.count))
            }
            Some(_) if handlers.get(&key).is_some() => return Err(refusal::VECTOR_TAKEN.of(index)),
            Some((_, vectors)) => vectors,
        };
        handlers.insert(room.into_node(key, Handler::new(vectors, index, counter)?));
        Ok(file)
    }

    /// Hangs up the vectors of `card`.
    pub(crate) fn end(&self, card: Address) {
        let mut handlers = self.handlers.lock();
        while let Some((key, _)) = first_of(&handlers, card) {
            drop(handlers.remove(&key));
        }
    }

    pub(crate) fn end_all(&self) {
        *self.handlers.lock() = RBTree::new();
    }
}
