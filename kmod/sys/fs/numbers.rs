// SPDX-License-Identifier: GPL-2.0

//! Device numbers that are not used twice, even if the module is reloaded.
//!
//! A node that `mknod` made, as container runtimes do, stays behind when its region is removed. It
//! would open whatever gets its number next, under its own owner and mode. So the major stays
//! reserved until the machine restarts, and a platform device that is never unregistered remembers
//! it and the last minor for the next module. Neither points into the module.

use crate::sys::shim;
use kernel::{
    bindings,
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

pub(crate) const MINORS: u32 = 1 << bindings::MINORBITS;
const KEEPER: &CStr = c"peermem-numbers";

/// The keeper's platform data. Every version of the module must agree on this layout.
#[repr(C)]
pub(in crate::sys) struct Numbers {
    /// The `dev_t` of minor zero.
    first: u32,
    last_minor: Atomic<u32>,
}

impl Numbers {
    /// Finds the numbers of an earlier load, or reserves some.
    pub(in crate::sys) fn get() -> Result<&'static Self> {
        // SAFETY: The name is a C string.
        let mut keeper = unsafe { shim::shim_find_platform_device(KEEPER.as_char_ptr()) };
        if keeper.is_null() {
            keeper = Self::reserve()?;
        }
        // SAFETY: The keeper is never freed, and `reserve` gave it a `Self`.
        Ok(unsafe { &*(*keeper).platform_data.cast() })
    }

    fn reserve() -> Result<*mut bindings::device> {
        let mut numbers = Self {
            first: 0,
            // A node on a disk can even outlast a restart.
            // SAFETY: No requirements.
            last_minor: Atomic::new(unsafe { bindings::get_random_u32() }),
        };
        let (owner, keeper) = (c"peermem".as_char_ptr(), KEEPER.as_char_ptr());
        // SAFETY: Both calls copy the name and the data that they are given.
        unsafe {
            to_result(bindings::alloc_chrdev_region(
                &mut numbers.first,
                0,
                MINORS,
                owner,
            ))?;
            let data = (&raw const numbers).cast();
            from_err_ptr(shim::shim_add_platform_device(
                keeper,
                data,
                size_of::<Self>(),
            ))
            .inspect_err(|_| bindings::unregister_chrdev_region(numbers.first, MINORS))
        }
    }

    /// The `dev_t` of a minor.
    pub(in crate::sys) fn device(&self, minor: u32) -> u32 {
        self.first | (minor % MINORS)
    }

    /// A minor comes up again only after all the others have.
    pub(in crate::sys) fn next_minor(&self) -> u32 {
        self.last_minor.fetch_add(1, Relaxed).wrapping_add(1) % MINORS
    }
}
