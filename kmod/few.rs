// SPDX-License-Identifier: GPL-2.0

//! A list that usually has one element.

use crate::allocation::charged;
use kernel::prelude::{KVVec, Result};

/// Keeps its first element in place. An allocation costs a few percent of a whole registration.
///
/// Elements are dropped in order.
pub(crate) struct Few<T> {
    first: Option<T>,
    rest: KVVec<T>,
}

impl<T> Few<T> {
    pub(crate) fn new() -> Self {
        Self {
            first: None,
            rest: KVVec::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()).saturating_add(self.rest.len())
    }

    pub(crate) fn push(&mut self, element: T) -> Result {
        match self.first {
            None => self.first = Some(element),
            Some(_) => self.rest.push(element, charged())?,
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.first.iter_mut().chain(&mut self.rest)
    }

    pub(crate) fn into_elements(self) -> impl Iterator<Item = T> {
        self.first.into_iter().chain(self.rest)
    }
}
