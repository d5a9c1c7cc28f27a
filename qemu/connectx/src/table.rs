// SPDX-License-Identifier: MIT OR Apache-2.0

//! Objects of one kind, by their numbers.

use crate::refusal::{Refusal, Result, Status};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub struct Table<T> {
    kind: &'static str,
    objects: BTreeMap<u32, T>,
    unused: Range<u32>,
    returned: BTreeSet<u32>,
    reuses_early: bool,
}

impl<T> Table<T> {
    /// It hands out the lowest free number, so that a stale one soon names another object.
    pub fn new(kind: &'static str, numbers: Range<u32>) -> Self {
        Self {
            kind,
            objects: BTreeMap::new(),
            unused: numbers,
            returned: BTreeSet::new(),
            reuses_early: true,
        }
    }

    /// It hands out every number once before any again.
    pub fn reusing_late(mut self) -> Self {
        self.reuses_early = false;
        self
    }

    pub fn insert_with(&mut self, make: impl FnOnce(u32) -> T) -> Result<u32> {
        let number = if self.reuses_early || self.unused.is_empty() {
            self.returned.pop_first()
        } else {
            None
        };
        let number = number.or_else(|| self.unused.next());
        let number = number.ok_or(Refusal(Status::LimitExceeded, self.kind))?;
        self.objects.insert(number, make(number));
        Ok(number)
    }

    pub fn insert(&mut self, object: T) -> Result<u32> {
        self.insert_with(|_| object)
    }

    pub fn remove(&mut self, number: u32) -> Result<T> {
        let object = self.objects.remove(&number);
        let object = object.ok_or(Refusal(Status::BadResource, self.kind))?;
        self.returned.insert(number);
        Ok(object)
    }

    pub fn get(&self, number: u32) -> Result<&T> {
        let missing = Refusal(Status::BadResource, self.kind);
        self.objects.get(&number).ok_or(missing)
    }

    pub fn get_mut(&mut self, number: u32) -> Result<&mut T> {
        let missing = Refusal(Status::BadResource, self.kind);
        self.objects.get_mut(&number).ok_or(missing)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.objects.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.objects.values_mut()
    }
}
