// SPDX-License-Identifier: GPL-2.0

//! Hearing what happens to devices: notifiers for all, and a PCI driver for those we own.
//!
//! The `kernel` crate's PCI driver has no error handlers, which are the point of owning a device.

use super::device::{our_driver, Device};
use crate::sys::{dma, module::this_module, shim};
use core::marker::PhantomData;
use kernel::{
    bindings,
    error::to_result,
    prelude::*,
    sync::atomic::{Atomic, Full},
    types::Opaque,
};

const NAME: &CStr = c"peermem";

/// `device_lock` is held for each but `Added` and `Removal`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeviceEvent {
    Added,
    Bind,
    Bound,
    Unbind,
    /// Its driver has shut it down.
    Unbound,
    Removal,
    Reset,
    /// The PCI core does not say whether the reset has worked.
    ResetDone,
    Error,
    /// The recovery from an error has ended.
    Recovered,
}

/// Each event goes ahead when its method returns.
pub(crate) trait Observer: 'static {
    fn pci_event(device: &Device, event: DeviceEvent);
    /// Whether to reset a device that is being bound to our driver.
    fn wants_reset(device: &Device) -> bool;
    fn before_platform_unbind(device: &dma::Device);
    fn sleep(is_going_down: bool);
}

type Callback = unsafe extern "C" fn(*mut bindings::notifier_block, c_ulong, *mut c_void) -> c_int;
type Hook = unsafe fn(*mut bindings::notifier_block) -> c_int;

/// Only the kernel touches it while it is registered.
struct Notifier(Opaque<bindings::notifier_block>);

// SAFETY: `REGISTERED` admits one writer, and the kernel does its own locking.
unsafe impl Sync for Notifier {}

static PCI: Notifier = Notifier(Opaque::zeroed());
static PLATFORM: Notifier = Notifier(Opaque::zeroed());
static SLEEP: Notifier = Notifier(Opaque::zeroed());
static REGISTERED: Atomic<bool> = Atomic::new(false);

/// # Invariants
///
/// The notifier is registered, and the hook undoes that.
struct Listening(&'static Notifier, Hook);

impl Listening {
    /// # Safety
    ///
    /// Nobody else uses `notifier`. `add` and `remove` belong to one chain, whose events `call` takes.
    unsafe fn new(
        notifier: &'static Notifier,
        call: Callback,
        (add, remove): (Hook, Hook),
    ) -> Result<Self> {
        let raw = notifier.0.get();
        // SAFETY: By the caller's promise.
        unsafe {
            (*raw).notifier_call = Some(call);
            // Ahead of the DMA API's own check for mappings that outlive a driver.
            (*raw).priority = 1;
            to_result(add(raw))?;
        }
        Ok(Self(notifier, remove))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        // SAFETY: By the invariant. It waits for callbacks in progress.
        unsafe { self.1(self.0 .0.get()) };
    }
}

/// # Invariants
///
/// Our driver is registered.
pub(crate) struct Registration {
    _notifiers: [Listening; 3],
}

impl Registration {
    /// The driver has no id table: it binds only to a device whose `driver_override` names it.
    pub(crate) fn new<T: Observer>() -> Result<Self> {
        macro_rules! bus {
            ($bus:path) => {
                (
                    |it| bindings::bus_register_notifier((&raw const $bus).cast_mut(), it),
                    |it| bindings::bus_unregister_notifier((&raw const $bus).cast_mut(), it),
                )
            };
        }
        REGISTERED.cmpxchg(false, true, Full).map_err(|_| EBUSY)?;
        // SAFETY: The flag makes us the only user of the statics, and they are filled in before
        // they are registered.
        unsafe {
            let power: (Hook, Hook) = (
                |it| shim::shim_pm_add_notifier(it),
                |it| shim::shim_pm_remove_notifier(it),
            );
            let platform: (Hook, Hook) = bus!(bindings::platform_bus_type);
            let _notifiers = [
                Listening::new(&PCI, Callbacks::<T>::notify, bus!(bindings::pci_bus_type))?,
                Listening::new(&PLATFORM, Callbacks::<T>::notify_platform, platform)?,
                Listening::new(&SLEEP, Callbacks::<T>::notify_sleep, power)?,
            ];
            let (driver, name) = (our_driver(), NAME.as_char_ptr());
            (*driver).name = name;
            (*driver).probe = Some(probe::<T>);
            (*driver).remove = Some(remove);
            (*driver).err_handler = Callbacks::<T>::ERROR_HANDLERS;
            to_result(bindings::__pci_register_driver(driver, this_module(), name))?;
            Ok(Self { _notifiers })
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: By the invariant. It waits for callbacks in progress.
        unsafe { bindings::pci_unregister_driver(our_driver()) };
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
unsafe extern "C" fn probe<T: Observer>(
    dev: *mut bindings::pci_dev,
    _: *const bindings::pci_device_id,
) -> c_int {
    // SAFETY: We are the device's driver, and its lock is held.
    unsafe {
        let enabled = bindings::pci_enable_device_mem(dev);
        if enabled != 0 {
            return enabled;
        }
        // Enabling does nothing to a device that someone else has enabled. Its last driver has then left
        // its power state unknown, in which it gets no MSI.
        bindings::pci_set_power_state(dev, 0);
        let name = NAME.as_char_ptr();
        let claimed = bindings::pci_request_selected_regions(dev, memory_bars(dev), name);
        if claimed != 0 {
            bindings::pci_disable_device(dev);
            return claimed;
        }
        if Device::get(dev).is_some_and(|device| T::wants_reset(&device)) {
            bindings::pci_reset_function_locked(dev);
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
        resume: Some(Self::resume),
        reset_prepare: Some(Self::reset_prepare),
        reset_done: Some(Self::reset_done),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe fn report(dev: *mut bindings::pci_dev, event: DeviceEvent) {
        // SAFETY: By the caller's promise.
        if let Some(device) = unsafe { Device::get(dev) } {
            T::pci_event(&device, event);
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
                (shim::shim_notify_add, DeviceEvent::Added),
                (shim::shim_notify_bind, DeviceEvent::Bind),
                (shim::shim_notify_bound, DeviceEvent::Bound),
                (shim::shim_notify_unbind, DeviceEvent::Unbind),
                (shim::shim_notify_unbound, DeviceEvent::Unbound),
                // A device can still be looked up between these two, so both are reported.
                (shim::shim_notify_delete, DeviceEvent::Removal),
                (shim::shim_notify_removed, DeviceEvent::Removal),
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
    unsafe extern "C" fn notify_platform(
        _: *mut bindings::notifier_block,
        action: c_ulong,
        dev: *mut c_void,
    ) -> c_int {
        // SAFETY: The static is constant, and the bus passes a valid device.
        let unbound =
            unsafe { dma::Device::get(dev.cast()).filter(|_| action == shim::shim_notify_unbind) };
        unbound.iter().for_each(T::before_platform_unbind);
        bindings::NOTIFY_OK as c_int
    }

    /// Every other action ends a sleep, or an attempt at one.
    extern "C" fn notify_sleep(
        _: *mut bindings::notifier_block,
        action: c_ulong,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: The statics are constant.
        let beginnings = unsafe {
            [
                shim::shim_pm_suspend_prepare,
                shim::shim_pm_hibernation_prepare,
                shim::shim_pm_restore_prepare,
            ]
        };
        T::sleep(beginnings.contains(&action));
        bindings::NOTIFY_OK as c_int
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn resume(dev: *mut bindings::pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::report(dev, DeviceEvent::Recovered) };
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn reset_done(dev: *mut bindings::pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::report(dev, DeviceEvent::ResetDone) };
    }

    /// # Safety
    ///
    /// See [`Callbacks`].
    unsafe extern "C" fn reset_prepare(dev: *mut bindings::pci_dev) {
        // SAFETY: By the caller's promise.
        unsafe { Self::report(dev, DeviceEvent::Reset) };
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
            Self::report(dev, DeviceEvent::Error);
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
        unsafe { Self::report(dev, DeviceEvent::Error) };
        match state {
            bindings::pci_channel_io_normal => bindings::pci_ers_result_PCI_ERS_RESULT_CAN_RECOVER,
            bindings::pci_channel_io_frozen => bindings::pci_ers_result_PCI_ERS_RESULT_NEED_RESET,
            _ => bindings::pci_ers_result_PCI_ERS_RESULT_DISCONNECT,
        }
    }
}
