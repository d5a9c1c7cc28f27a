// SPDX-License-Identifier: GPL-2.0

//! The table of ioctl arguments: the oldest size of each struct, and the flags that it takes.

use crate::uapi::*;
use kernel::prelude::*;
use zerocopy::Immutable;

/// A struct that starts with a `struct peermem_header`.
pub(super) trait Argument: Copy + FromBytes + IntoBytes + Immutable {
    /// Its size when it was first released. Programs built then still pass that size, so this
    /// number never changes; the fields that they lack read as zero and are not written back.
    const OLDEST_SIZE: usize;
    const FLAGS: u32;
}

macro_rules! arguments {
    ($($name:ident: $oldest_size:literal, $flags:expr;)*) => {$(
        impl Argument for $name {
            const OLDEST_SIZE: usize = $oldest_size;
            const FLAGS: u32 = $flags;
        }
        const _: () = assert!($oldest_size <= size_of::<$name>());
    )*};
}

arguments! {
    peermem_get_module: 136, 0;
    peermem_create_bar: 64, PEERMEM_CREATE_READ_ONLY;
    peermem_create_physical: 56, PEERMEM_CREATE_READ_ONLY;
    peermem_create_ram: 48, PEERMEM_CREATE_READ_ONLY | PEERMEM_CREATE_WILL_SYNC;
    peermem_adopt: 56, PEERMEM_CREATE_READ_ONLY;
    peermem_query: 88, 0;
    peermem_info: 208, 0;
    peermem_event: 200, PEERMEM_EVENT_WAIT;
    peermem_revoke: 40, PEERMEM_REVOKE_FORCE;
    peermem_device: 48, PEERMEM_ADMIT_DRY_RUN | PEERMEM_ADMIT_FIND;
    peermem_holder: 120, 0;
    peermem_lend: 40, 0;
    peermem_export: 40, PEERMEM_EXPORT_PINNED | PEERMEM_EXPORT_RING;
    peermem_export_address: 72, PEERMEM_EXPORT_PINNED;
    peermem_attach: 64, 0;
    peermem_detach: 48, PEERMEM_DETACH_STOPPED;
    peermem_open_vector: 56, 0;
    peermem_direct_io: 72, 0;
    peermem_sync: 56, PEERMEM_SYNC_RING;
    peermem_publish: 112, PEERMEM_PUBLISH_ALLOW_PIN | PEERMEM_PUBLISH_RENEW;
    peermem_unpublish: 96, PEERMEM_REVOKE_FORCE;
}
