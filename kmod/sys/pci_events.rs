// SPDX-License-Identifier: GPL-2.0

//! Hearing what happens to PCI devices: a bus notifier for all, and a driver for those we own.
//!
//! The `kernel` crate's PCI driver has no error handlers, which are the point of owning a device.

use super::{
    module::this_module,
    pci::{our_driver, Device},
    shim,
};
use core::marker::PhantomData;
use kernel::{
    bindings,
    error::to_result,
    prelude::*,
    sync::atomic::{Atomic, Full, Release},
    types::Opaque,
};

const NAME: &CStr = c"peermem";

#[derive(Clone, Copy)]
pub(crate) enum Event {
    Bind,
    Unbind,
    Removal,
    Reset,
    Error,
}

pub(crate) trait Observer: 'static {
    /// The event goes ahead when this returns. `device_lock` may be held.
    fn before(device: &Device, event: Event);
}

/// Only the kernel touches it while it is registered.
struct Notifier(Opaque<bindings::notifier_block>);

// SAFETY: `REGISTERED` admits one writer, and the kernel does its own locking.
unsafe impl Sync for Notifier {}

static NOTIFIER: Notifier = Notifier(Opaque::zeroed());
static REGISTERED: Atomic<bool> = Atomic::new(false);

/// # Invariants
///
/// Our driver and `NOTIFIER` are registered.
pub(crate) struct Registration(());

impl Registration {
    /// The driver has no id table: it binds only to a device whose `driver_override` names it.
    pub(crate) fn new<T: Observer>() -> Result<Self> {
        REGISTERED.cmpxchg(false, true, Full).map_err(|_| EBUSY)?;
        let notifier = NOTIFIER.0.get();
        // SAFETY: The flag makes us the only user of both statics, and they are filled in before
        // they are registered.
        unsafe {
            (*notifier).notifier_call = Some(Callbacks::<T>::notify);
            (*our_driver()).name = NAME.as_char_ptr();
            (*our_driver()).probe = Some(probe);
            (*our_driver()).remove = Some(remove);
            (*our_driver()).err_handler = Callbacks::<T>::ERROR_HANDLERS;
            to_result(shim::shim_pci_add_notifier(notifier))?;
            let name = NAME.as_char_ptr();
            to_result(bindings::__pci_register_driver(
                our_driver(),
                this_module(),
                name,
            ))
            .inspect_err(|_| {
                shim::shim_pci_remove_notifier(notifier);
            })?;
        }
        Ok(Self(()))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Both calls wait for callbacks in progress.
        unsafe {
            bindings::pci_unregister_driver(our_driver());
            shim::shim_pci_remove_notifier(NOTIFIER.0.get());
        }
        REGISTERED.store(false, Release);
    }
}

/// # Safety
///
/// `dev` is a valid device.
unsafe fn memory_bars(dev: *mut bindings::pci_dev) -> c_int {
    // SAFETY: By the caller's promise.
    unsafe { bindings::pci_select_bars(dev, bindings::IORESOURCE_MEM as usize) }
}

/// # Safety
///
/// Called by the PCI core, to bind `dev`.
unsafe extern "C" fn probe(
    dev: *mut bindings::pci_dev,
    _: *const bindings::pci_device_id,
) -> c_int {
    // SAFETY: We are the device's driver.
    unsafe {
        let enabled = bindings::pci_enable_device_mem(dev);
        if enabled != 0 {
            return enabled;
        }
        let name = NAME.as_char_ptr();
        let claimed = bindings::pci_request_selected_regions(dev, memory_bars(dev), name);
        if claimed != 0 {
            bindings::pci_disable_device(dev);
            return claimed;
        }
        bindings::pci_save_state(dev);
    }
    0
}

/// The notifier has already reported the unbinding.
///
/// # Safety
///
/// Called by the PCI core, after a successful `probe`.
unsafe extern "C" fn remove(dev: *mut bindings::pci_dev) {
    // SAFETY: This undoes `probe`.
    unsafe {
        bindings::pci_release_selected_regions(dev, memory_bars(dev));
        bindings::pci_disable_device(dev);
    }
}

/// Each may be called only by the kernel, with a valid device.
struct Callbacks<T>(PhantomData<T>);

impl<T: Observer> Callbacks<T> {
    const ERROR_HANDLERS: &'static bindings::pci_error_handlers = &bindings::pci_error_handlers {
        error_detected: Some(Self::error_detected),
        slot_reset: Some(Self::slot_reset),
        reset_prepare: Some(Self::reset_prepare),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe fn report(dev: *mut bindings::pci_dev, event: Event) {
        // SAFETY: By the caller's promise.
        if let Some(device) = unsafe { Device::get(dev) } {
            T::before(&device, event);
        }
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn notify(
        _: *mut bindings::notifier_block,
        action: c_ulong,
        dev: *mut c_void,
    ) -> c_int {
        // SAFETY: The statics are constant.
        let events = unsafe {
            [
                (shim::shim_notify_bind, Event::Bind),
                (shim::shim_notify_unbind, Event::Unbind),
                // A device can still be looked up between these two, so both are reported.
                (shim::shim_notify_delete, Event::Removal),
                (shim::shim_notify_removed, Event::Removal),
            ]
        };
        let Some((_, event)) = events.into_iter().find(|(number, _)| *number == action) else {
            return bindings::NOTIFY_DONE as c_int;
        };
        // SAFETY: The PCI bus passes the `struct device` of a `pci_dev`.
        unsafe { Self::report(shim::shim_to_pci_dev(dev.cast()), event) };
        bindings::NOTIFY_OK as c_int
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn reset_prepare(dev: *mut bindings::pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::report(dev, Event::Reset) };
    }

    /// Error recovery lets go of `device_lock` between its steps, so a region may be newer than
    /// `error_detected`.
    ///
    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn slot_reset(dev: *mut bindings::pci_dev) -> bindings::pci_ers_result_t {
        // SAFETY: By the caller's promise. We are the device's driver, and `probe` saved its state.
        unsafe {
            Self::report(dev, Event::Error);
            bindings::pci_restore_state(dev);
        }
        bindings::pci_ers_result_PCI_ERS_RESULT_RECOVERED
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn error_detected(
        dev: *mut bindings::pci_dev,
        state: bindings::pci_channel_state_t,
    ) -> bindings::pci_ers_result_t {
        // SAFETY: By the caller's promise.
        unsafe { Self::report(dev, Event::Error) };
        match state {
            bindings::pci_channel_io_normal => bindings::pci_ers_result_PCI_ERS_RESULT_CAN_RECOVER,
            bindings::pci_channel_io_frozen => bindings::pci_ers_result_PCI_ERS_RESULT_NEED_RESET,
            _ => bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT,
        }
    }
}
