// SPDX-License-Identifier: GPL-2.0

//! The memory that the device tree sets aside below `/reserved-memory`.

use crate::{
    address::PhysAddr,
    extent::{Extent, Position},
    sys::shim,
};
use core::ptr::{self, NonNull};
use kernel::{bindings, prelude::*, str::CStrExt};

pub(in crate::sys) struct Reservation {
    /// That of its node, with the unit address.
    pub(in crate::sys) name: &'static CStr,
    pub(in crate::sys) span: Option<Extent<PhysAddr>>,
    /// The CMA area that the kernel has made of it.
    pub(in crate::sys) area: Option<NonNull<bindings::cma>>,
    /// Whether that area serves the devices that have none of their own.
    pub(in crate::sys) is_default: bool,
}

/// # Safety
///
/// `node` is a valid child of `/reserved-memory`.
unsafe fn describe(node: *mut bindings::device_node) -> Option<Reservation> {
    // SAFETY: By the caller's promise. The table of reservations is filled at boot and never freed.
    unsafe {
        let entry = shim::shim_reserved_mem_of(node).as_ref()?;
        // Only CMA takes such a node, and it keeps its area in the entry.
        let is_pool = shim::shim_node_is_compatible(node, c"shared-dma-pool".as_char_ptr())
            && shim::shim_node_has(node, c"reusable".as_char_ptr());
        Some(Reservation {
            name: CStr::from_char_ptr(entry.name),
            span: Extent::new(PhysAddr::new(entry.base), entry.size),
            area: NonNull::new(entry.priv_.cast()).filter(|_| is_pool),
            is_default: shim::shim_node_has(node, c"linux,cma-default".as_char_ptr()),
        })
    }
}

/// The first reservation that is `wanted`.
pub(in crate::sys) fn find(mut wanted: impl FnMut(&Reservation) -> bool) -> Option<Reservation> {
    // SAFETY: Each lookup takes a reference. That of a child is given up by the next lookup, and the
    // last two are given up here.
    unsafe {
        let parent = NonNull::new(shim::shim_find_node(c"/reserved-memory".as_char_ptr()))?;
        let (mut child, mut found) = (ptr::null_mut(), None);
        while found.is_none() {
            child = shim::shim_next_child(parent.as_ptr(), child);
            if child.is_null() {
                break;
            }
            found = describe(child).filter(&mut wanted);
        }
        shim::shim_put_node(child);
        shim::shim_put_node(parent.as_ptr());
        found
    }
}
