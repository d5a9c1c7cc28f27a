// SPDX-License-Identifier: MIT OR Apache-2.0

//! What needs no open file: the module's presence, limits and PCI devices.

use std::ffi::c_int;

use peermem::{Bar, Memlock, TakenDevice, sys::peermem_bar};

use crate::boundary::{export, give, take};

export! {
    fn peermem_is_loaded() -> c_int {
        Ok(peermem::is_loaded().into())
    }

    fn peermem_memlock_left() -> u64 {
        let memlock = Memlock::current();
        let limit = memlock.limit.filter(|_| !memlock.exempt);
        Ok(limit.map_or(u64::MAX, |limit| limit.saturating_sub(memlock.pinned)))
    }

    fn peermem_parse_bar(text: &str, bar: &mut peermem_bar) -> c_int {
        *bar = text.parse::<Bar>()?.to_raw();
        Ok(0)
    }

    fn peermem_bar_size(bar: &peermem_bar, size: &mut u64) -> c_int {
        *size = Bar::from_raw(*bar).size()?;
        Ok(0)
    }

    fn peermem_take_device(address: &str) -> *mut TakenDevice {
        give(TakenDevice::take(address.parse()?)?)
    }

    fn peermem_give_back(device: *mut TakenDevice) -> c_int {
        // SAFETY: The header says that this call ends the object.
        unsafe { take(device) }.map(TakenDevice::give_back).transpose()?;
        Ok(0)
    }

    fn peermem_keep_device(device: *mut TakenDevice) {
        // SAFETY: The header says that this call ends the object.
        if let Some(device) = unsafe { take(device) } {
            device.keep();
        }
        Ok(())
    }

    fn peermem_give_back_address(address: &str) -> c_int {
        peermem::give_back(address.parse()?)?;
        Ok(0)
    }
}
