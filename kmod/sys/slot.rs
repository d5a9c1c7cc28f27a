// SPDX-License-Identifier: GPL-2.0

//! A static that holds shared state, for C callbacks that carry no pointer of ours.

use core::{
    marker::PhantomData,
    ptr, //
};
use kernel::{
    bindings,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Release},
        rcu, Arc, ArcBorrow,
    },
    types::ForeignOwnable,
};

/// # Invariants
///
/// `value` is null, or came from `Arc::<T>::into_foreign` and stays valid for an RCU grace period
/// after it is cleared.
pub(crate) struct Slot<T> {
    value: Atomic<*mut c_void>,
    _type: PhantomData<Arc<T>>,
}

impl<T: Send + Sync + 'static> Slot<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: Atomic::new(ptr::null_mut()),
            _type: PhantomData,
        }
    }

    /// Holds `value` until the result is dropped.
    pub(crate) fn fill(&'static self, value: Arc<T>) -> Result<Filled<T>> {
        let raw = value.into_foreign();
        if self.value.cmpxchg(ptr::null_mut(), raw, Full).is_err() {
            // SAFETY: `raw` came from `into_foreign` and nobody else has seen it.
            drop(unsafe { Arc::<T>::from_foreign(raw) });
            return Err(EBUSY);
        }
        Ok(Filled { slot: self, raw })
    }

    pub(crate) fn get(&self) -> Result<Arc<T>> {
        let _rcu = rcu::read_lock();
        let raw = self.value.load(Acquire);
        if raw.is_null() {
            return Err(ENODEV);
        }
        // SAFETY: By the invariant, `raw` is valid for this read-side section.
        let borrowed: ArcBorrow<'_, T> = unsafe { <Arc<T> as ForeignOwnable>::borrow(raw) };
        Ok(borrowed.into())
    }
}

// SAFETY: A slot only hands out `Arc<T>`, which may cross threads under these bounds.
unsafe impl<T: Send + Sync> Sync for Slot<T> {}

/// Empties its [`Slot`] when dropped.
pub(crate) struct Filled<T: 'static> {
    slot: &'static Slot<T>,
    raw: *mut c_void,
}

// SAFETY: It owns an `Arc<T>`, which may cross threads under these bounds.
unsafe impl<T: Send + Sync> Send for Filled<T> {}
// SAFETY: It has no methods.
unsafe impl<T> Sync for Filled<T> {}

impl<T> Drop for Filled<T> {
    fn drop(&mut self) {
        self.slot.value.store(ptr::null_mut(), Release);
        // SAFETY: After the grace period no reader has `raw`, which came from `into_foreign`.
        unsafe {
            bindings::synchronize_rcu();
            drop(Arc::<T>::from_foreign(self.raw));
        }
    }
}
