// SPDX-License-Identifier: GPL-2.0

//! The MRs that a peer-memory core knows of.
//!
//! A core gets a number for each, and no pointer. So no order or overlap of its calls can reach
//! freed memory, and a call that comes out of turn fails or does nothing.

use super::invalidator::MrInvalidator;
use crate::{
    allocation::charged,
    sys::{dma::sg::SgTable, module::ModuleRef, task},
};
use kernel::{
    new_condvar, new_spinlock,
    prelude::*,
    rbtree::{RBTree, RBTreeNodeReservation},
    sync::{Arc, CondVar, SpinLock},
};

/// What `get_pages` has said.
#[derive(Clone, Copy)]
pub(in crate::sys) struct Request {
    pub(in crate::sys) core_context: u64,
    pub(in crate::sys) writable: bool,
}

/// An MR only ever moves down this list.
#[derive(Clone, Copy)]
enum Stage {
    Acquired,
    Requested(Request),
    /// `dma_map` has the client.
    Mapping,
    Mapped,
    /// The core has released it at a moment when it could not be dropped.
    Abandoned,
}

/// The fields drop in order.
pub(in crate::sys) struct Context<T> {
    stage: Stage,
    /// Kept until `release`, as OFED may still write to the entries after `dma_unmap`.
    table: SgTable,
    client: Option<T>,
    invalidator: Arc<MrInvalidator>,
    /// Last. Unregistering waits for whatever drops this, which covers the code that runs afterwards.
    _module: ModuleRef,
}

struct Table<T> {
    by_number: RBTree<usize, Context<T>>,
    last_number: usize,
}

#[pin_data]
pub(crate) struct Contexts<T> {
    #[pin]
    table: SpinLock<Table<T>>,
    #[pin]
    mapped: CondVar,
}

impl<T: Unpin> Contexts<T> {
    pub(in crate::sys) fn new() -> Result<Arc<Self>> {
        let table = Table {
            by_number: RBTree::new(),
            last_number: 0,
        };
        let contexts = pin_init!(Self {
            table <- new_spinlock!(table, "peermem contexts"),
            mapped <- new_condvar!("peermem contexts mapped"),
        });
        Arc::pin_init(contexts, GFP_KERNEL)
    }

    /// Returns its number, which is not zero and is never used again.
    pub(in crate::sys) fn add(
        &self,
        client: T,
        invalidator: Arc<MrInvalidator>,
        module: ModuleRef,
    ) -> Result<usize> {
        let node = RBTreeNodeReservation::new(charged())?;
        let context = Context {
            stage: Stage::Acquired,
            table: SgTable::empty(),
            client: Some(client),
            invalidator,
            _module: module,
        };
        let mut table = self.table.lock();
        let number = table.last_number.wrapping_add(1);
        table.last_number = number;
        table.by_number.insert(node.into_node(number, context));
        Ok(number)
    }

    fn with<R>(&self, number: usize, f: impl FnOnce(&mut Context<T>) -> Option<R>) -> Result<R> {
        let mut table = self.table.lock();
        table.by_number.get_mut(&number).and_then(f).ok_or(EINVAL)
    }

    pub(in crate::sys) fn invalidator(&self, number: usize) -> Result<Arc<MrInvalidator>> {
        self.with(number, |context| Some(context.invalidator.clone()))
    }

    pub(in crate::sys) fn request(&self, number: usize, request: Request) -> Result {
        self.with(number, |context| {
            matches!(context.stage, Stage::Acquired)
                .then(|| context.stage = Stage::Requested(request))
        })
    }

    /// Runs `map` at most once for an MR, under no lock, and keeps the table that it makes.
    pub(in crate::sys) fn map(
        &self,
        number: usize,
        map: impl FnOnce(&T, &MrInvalidator, Request) -> Result<SgTable>,
    ) -> Result {
        let (mut client, invalidator, request) = self.with(number, |context| {
            let Stage::Requested(request) = context.stage else {
                return None;
            };
            context.stage = Stage::Mapping;
            Some((context.client.take(), context.invalidator.clone(), request))
        })?;
        let made = client.as_ref().ok_or(EINVAL);
        let (mut table, outcome) = match made.and_then(|client| map(client, &invalidator, request))
        {
            Ok(table) => (table, Ok(())),
            Err(error) => (SgTable::empty(), Err(error)),
        };
        self.with(number, |context| {
            context.client = client.take();
            core::mem::swap(&mut context.table, &mut table);
            if matches!(context.stage, Stage::Mapping) {
                context.stage = Stage::Mapped;
            }
            Some(())
        })?;
        self.mapped.notify_all();
        outcome
    }

    /// Waits until `dma_map` has finished with the MR, and takes it out. The caller drops it.
    pub(in crate::sys) fn remove(&self, number: usize) -> Option<Context<T>> {
        let is_idle = |table: &Table<T>| {
            let context = table.by_number.get(&number);
            context.is_none_or(|context| context.client.is_some())
        };
        let mut table = task::wait_until(&self.table, &self.mapped, is_idle);
        table.by_number.remove(&number)
    }

    pub(in crate::sys) fn abandon(&self, number: usize) -> Result {
        self.with(number, |context| {
            context.stage = Stage::Abandoned;
            Some(())
        })
    }

    pub(in crate::sys) fn next_abandoned(&self) -> Option<usize> {
        let table = self.table.lock();
        let mut all = table.by_number.iter();
        let found = all.find(|(_, context)| matches!(context.stage, Stage::Abandoned));
        found.map(|(number, _)| *number)
    }
}
