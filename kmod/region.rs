// SPDX-License-Identifier: GPL-2.0

//! Memory that can be revoked.
//!
//! A [`Region`] is memory that the module holds and can map. An [`Adopted`] range is memory behind
//! someone else's mapping. Both are built on one [`RevocableMemory`], which has the state and carries out the
//! revocation. This layer knows no source and no client: a source hands it a [`Draft`], and a client
//! subscribes a [`Listener`] and gets a [`Grant`].

mod adopted;
mod cache_sync;
mod copy;
mod direct_io;
mod grant;
mod held;
mod holders;
mod log;
mod owned;
mod quota;
mod registry;
mod revocable;
mod revocation;
mod services;
mod status;
mod subscription;
mod withheld;

pub(crate) use adopted::Adopted;
pub(crate) use grant::{Ending, Grant, Table, Target};
pub(crate) use held::Held;
pub(crate) use holders::{Holder, Listener, Reach};
pub(crate) use log::Event;
pub(crate) use owned::Region;
pub(crate) use quota::{Charges, Resource};
pub(crate) use registry::Registry;
pub(crate) use revocable::{Draft, RevocableMemory};
pub(crate) use revocation::{Mode, Revocation};
pub(crate) use services::RegionServices;
pub(crate) use status::{Name, Place, Reason, Source, State, NO_NAME};
pub(crate) use subscription::{Mention, Subscription};
