// SPDX-License-Identifier: GPL-2.0

//! One wrapper for each C concept that the `kernel` crate lacks.
//!
//! This is the only module that may use `unsafe`. Pointers and lifetimes are proven here. Physical
//! addresses are not: these wrappers map the address they are given, and it is the job of
//! [`crate::region`] to end every mapping before the memory behind it goes away.

#![allow(unsafe_code)]

pub(crate) mod anchor;
pub(crate) mod dma;
pub(crate) mod dmabuf;
pub(crate) mod file;
pub(crate) mod iomem;
pub(crate) mod mm;
pub(crate) mod node;
pub(crate) mod notifier;
pub(crate) mod numbers;
pub(crate) mod pager;
pub(crate) mod pages;
pub(crate) mod params;
pub(crate) mod pci;
pub(crate) mod pci_events;
pub(crate) mod peer;
pub(crate) mod sg;
pub(crate) mod slot;
pub(crate) mod task;
pub(crate) mod trace;

use kernel::{
    alloc::Flags,
    bindings,
    prelude::*, //
};

#[allow(dead_code, improper_ctypes, non_camel_case_types, unreachable_pub)]
mod shim {
    use kernel::bindings::*;
    type u32_ = u32;
    type u64_ = u64;
    include!(concat!(env!("PEERMEM_GENERATED"), "/shim_generated.rs"));
}

pub(crate) const PAGE_SIZE: u64 = kernel::page::PAGE_SIZE as u64;
pub(crate) const PAGE_SHIFT: u32 = kernel::page::PAGE_SHIFT as u32;
pub(crate) const HUGE_PAGE_ORDER: u32 = 9;
pub(crate) const HUGE_PAGE_SIZE: u64 = PAGE_SIZE << HUGE_PAGE_ORDER;

/// Allocations on behalf of user space are charged to its cgroup, and their failure is its to see.
pub(crate) fn charged() -> Flags {
    GFP_KERNEL_ACCOUNT | __GFP_NOWARN
}

const fn this_module() -> *mut bindings::module {
    kernel::module::this_module::<crate::LocalModule>().as_ptr()
}

/// Makes `rmmod` fail with "in use" while it exists.
///
/// It must be dropped where something else keeps the module's code in place: under an open file,
/// or in a callback that unregistering waits for.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    /// Fails once the module is being unloaded.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: No requirements.
        if unsafe { shim::shim_module_get() } {
            Ok(Self(()))
        } else {
            Err(ENODEV)
        }
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: `new` took this reference.
        unsafe { shim::shim_module_put() };
    }
}
