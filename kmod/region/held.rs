// SPDX-License-Identifier: GPL-2.0

//! A hold on either kind of memory, for those who treat them alike.

use super::{adopted::Adopted, owned::Region, revocable::RevocableMemory};
use crate::refusal::{self, Outcome};
use core::ops::Deref;
use kernel::sync::Arc;

#[derive(Clone)]
pub(crate) enum Held {
    Region(Arc<Region>),
    Adopted(Arc<Adopted>),
}

impl Deref for Held {
    type Target = RevocableMemory;

    fn deref(&self) -> &RevocableMemory {
        match self {
            Self::Region(region) => region,
            Self::Adopted(adopted) => adopted,
        }
    }
}

impl Held {
    /// For what only a region can do.
    pub(crate) fn region(&self) -> Outcome<&Arc<Region>> {
        match self {
            Self::Region(region) => Ok(region),
            Self::Adopted(_) => Err(refusal::ADOPTED),
        }
    }
}
