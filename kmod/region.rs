// SPDX-License-Identifier: GPL-2.0

//! Memory that can be revoked.
//!
//! A [`Region`] is memory that the module holds and can map. An [`Adopted`] range is memory behind
//! someone else's mapping. Both are built on one [`Core`], which has the state and carries out the
//! revocation. This layer knows no source and no route: a source hands it a [`Draft`], and a route
//! subscribes a [`Listener`].

mod adopted;
mod commons;
mod copy;
mod core;
mod handover;
mod held;
mod log;
mod owned;
mod quota;
mod registry;
mod status;
mod subscription;
mod withheld;

pub(crate) use self::core::{Core, Draft, Holder, Listener};
pub(crate) use adopted::{Adopted, Tie};
pub(crate) use held::Held;
pub(crate) use log::Event;
pub(crate) use owned::Region;
pub(crate) use quota::{Charges, Resource};
pub(crate) use registry::Registry;
pub(crate) use status::{Name, Place, Reason, Source, Usage, NO_NAME};
pub(crate) use subscription::{Mention, Subscription};
