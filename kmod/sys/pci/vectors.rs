// SPDX-License-Identifier: GPL-2.0

//! MSI and MSI-X for a device that we are the driver of.

use super::device::{Device, Driver, Locked};
use crate::{
    allocation::charged,
    refusal::{self, Outcome},
    sys::{fs::counter::Counter, shim},
};
use kernel::{bindings, error::to_result, prelude::*, sync::Arc};

/// The most that MSI-X has.
const MOST: u32 = 2048;

/// All of a device's vectors. It must be dropped before the device is reset or unbound.
///
/// # Invariants
///
/// The device has `count` vectors, which are ours.
pub(crate) struct Vectors {
    device: Device,
    pub(crate) count: u32,
}

impl Vectors {
    /// The device must have none.
    pub(crate) fn new(locked: &Locked<'_>, count: u32) -> Outcome<Arc<Self>> {
        let too_many = refusal::TOO_MANY_VECTORS.of(count);
        if locked.driver() != Driver::Ours {
            return Err(refusal::NOT_TAKEN);
        }
        if count > MOST {
            return Err(too_many);
        }
        let device = locked.pci.clone();
        // SAFETY: We are the device's driver, and have enabled it.
        to_result(unsafe { shim::shim_pci_alloc_vectors(device.as_raw(), count) })
            .map_err(|error| too_many.unless_transient(error))?;
        Ok(Arc::new(Self { device, count }, charged())?)
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Each handler holds `self`, so none is left.
        unsafe { bindings::pci_free_irq_vectors(self.device.as_raw()) };
    }
}

/// Counts the interrupts of one vector. Dropping it hangs the counter up.
///
/// # Invariants
///
/// `irq` was requested, with the address of `counter`.
pub(crate) struct Handler {
    irq: u32,
    pub(crate) counter: Arc<Counter>,
    pub(crate) vectors: Arc<Vectors>,
}

impl Handler {
    pub(crate) fn new(vectors: Arc<Vectors>, index: u32, counter: Arc<Counter>) -> Result<Self> {
        /// # Safety
        ///
        /// `counter` points to a `Counter`.
        unsafe extern "C" fn fire(_: c_int, counter: *mut c_void) -> bindings::irqreturn_t {
            // SAFETY: By the caller's promise.
            unsafe { &*counter.cast::<Counter>() }.bump();
            bindings::irqreturn_IRQ_HANDLED
        }
        if index >= vectors.count {
            return Err(EINVAL);
        }
        // SAFETY: The device has this vector.
        let irq = unsafe { bindings::pci_irq_vector(vectors.device.as_raw(), index) };
        to_result(irq)?;
        let (irq, name) = (irq as u32, c"peermem".as_char_ptr());
        let data = Arc::as_ptr(&counter).cast_mut().cast();
        // SAFETY: The name is static, and the counter is kept until the interrupt is freed.
        to_result(unsafe { bindings::request_threaded_irq(irq, Some(fire), None, 0, name, data) })?;
        Ok(Self {
            irq,
            counter,
            vectors,
        })
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        // SAFETY: By the invariant. It waits for a handler in progress.
        unsafe { bindings::free_irq(self.irq, Arc::as_ptr(&self.counter).cast_mut().cast()) };
        self.counter.hang_up();
    }
}
