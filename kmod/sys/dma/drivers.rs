// SPDX-License-Identifier: GPL-2.0

//! Which driver has a device, and which devices stand behind a driver's node.

use super::device::Device;
use crate::sys::shim;
use core::ptr::{self, NonNull};
use kernel::{bindings, prelude::*, str::CStrExt, sync::rcu};

/// A module, only to be compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ModuleId(pub(in crate::sys) usize);

impl ModuleId {
    pub(crate) fn has_pci_driver(mut self) -> bool {
        /// # Safety
        ///
        /// `driver` is valid, and `wanted` points to a `ModuleId`.
        unsafe extern "C" fn is_of(
            driver: *mut bindings::device_driver,
            wanted: *mut c_void,
        ) -> c_int {
            // SAFETY: By the caller's promise.
            unsafe { (ModuleId((*driver).owner.addr()) == *wanted.cast()).into() }
        }
        let (bus, wanted) = (&raw const bindings::pci_bus_type, (&raw mut self).cast());
        // SAFETY: The bus is static, and the walk holds each driver while it is visited.
        unsafe {
            bindings::bus_for_each_drv(bus.cast_mut(), ptr::null_mut(), wanted, Some(is_of)) != 0
        }
    }
}

/// The number of a character device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NodeNumber(pub(in crate::sys) u32);

/// A node hangs at most this far below the device that it serves.
const NODE_DEPTH: u32 = 3;

impl Device {
    /// `bus` is one of the kernel's static ones.
    fn all_on(bus: *const bindings::bus_type) -> impl Iterator<Item = Self> {
        // SAFETY: The bus is static, and `previous` is null or held. The result carries a
        // reference.
        let after = move |previous| unsafe {
            let next = shim::shim_next_on_bus(bus.cast_mut().cast(), previous);
            NonNull::new(next).map(|next| Self::from_reference(next))
        };
        core::iter::successors(after(ptr::null_mut()), move |it| after(it.as_raw()))
    }

    pub(in crate::sys) fn all_on_platform_bus() -> impl Iterator<Item = Self> {
        Self::all_on(&raw const bindings::platform_bus_type)
    }

    /// The PCI and platform devices that have a driver.
    pub(crate) fn all_bound() -> impl Iterator<Item = Self> {
        let on_pci = Self::all_on(&raw const bindings::pci_bus_type);
        Iterator::chain(on_pci, Self::all_on_platform_bus()).filter(Self::is_bound)
    }

    fn with_driver<T>(&self, read: impl FnOnce(&CStr, ModuleId) -> T) -> Option<T> {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is held. A driver lies in its module, which is freed a grace period
        // after it has unbound its last device.
        unsafe {
            let driver = (&raw const (*self.as_raw()).driver).read_volatile();
            (!driver.is_null()).then(|| {
                let module = ModuleId((*driver).owner.addr());
                read(CStr::from_char_ptr((*driver).name), module)
            })
        }
    }

    pub(crate) fn is_bound(&self) -> bool {
        self.with_driver(|_, _| ()).is_some()
    }

    /// What `table` has under the name of its driver.
    pub(crate) fn by_driver<T: Copy>(&self, table: &[(&CStr, T)]) -> Option<T> {
        let found = self.with_driver(|name, _| table.iter().find(|(it, _)| *it == name))?;
        found.map(|(_, value)| *value)
    }

    pub(crate) fn has_driver_from(&self, wanted: ModuleId) -> bool {
        self.with_driver(|_, module| module == wanted) == Some(true)
    }

    /// Whether its driver has made `node` for it.
    pub(crate) fn has_node(&self, node: NodeNumber) -> bool {
        // SAFETY: The device is held.
        unsafe { is_below(self.as_raw(), (node, NODE_DEPTH)) }
    }
}

/// # Safety
///
/// `parent` is a valid device.
unsafe fn is_below(parent: *mut bindings::device, mut wanted: (NodeNumber, u32)) -> bool {
    /// # Safety
    ///
    /// `child` is a valid device, and `wanted` points to what `is_below` was given.
    unsafe extern "C" fn visit(child: *mut bindings::device, wanted: *mut c_void) -> c_int {
        // SAFETY: By the caller's promise.
        unsafe {
            let (node, depth): (NodeNumber, u32) = *wanted.cast();
            let deeper = depth.checked_sub(1).filter(|_| !shim::shim_is_pci(child));
            ((*child).devt == node.0 || deeper.is_some_and(|depth| is_below(child, (node, depth))))
                .into()
        }
    }
    // SAFETY: By the caller's promise; the walk holds each child while it is visited.
    unsafe { bindings::device_for_each_child(parent, (&raw mut wanted).cast(), Some(visit)) != 0 }
}
