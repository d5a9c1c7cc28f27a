// SPDX-License-Identifier: MIT OR Apache-2.0

//! The latest few things of a kind, which all threads of a worker pick from.

use fastrand::Rng;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

/// Nothing is used or dropped under its lock, so it orders none of the operations.
pub struct Pool<T> {
    items: Mutex<VecDeque<Arc<T>>>,
    capacity: usize,
}

impl<T> Pool<T> {
    pub fn new(capacity: usize) -> Self {
        Self {
            items: Mutex::default(),
            capacity,
        }
    }

    fn lock(&self) -> MutexGuard<VecDeque<Arc<T>>> {
        self.items.lock().expect("nothing panics under it")
    }

    /// Makes room by letting the oldest go.
    pub fn add(&self, item: Arc<T>) {
        let mut items = self.lock();
        items.push_back(item);
        let oldest = (items.len() > self.capacity).then(|| items.pop_front());
        drop(items);
        drop(oldest);
    }

    pub fn pick(&self, random: &mut Rng) -> Option<Arc<T>> {
        random.choice(self.lock().iter()).cloned()
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.lock().iter().cloned().collect()
    }

    pub fn remove(&self, item: &Arc<T>) {
        self.lock().retain(|other| !Arc::ptr_eq(other, item));
    }
}
