// SPDX-License-Identifier: GPL-2.0

//! One type for each kind of address, so that none can be passed for another.
//!
//! A plain `u64` is a length, or an offset from the start of something.

use crate::extent::Position;

macro_rules! addresses {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $name(u64);

        impl Position for $name {
            fn new(number: u64) -> Self {
                Self(number)
            }

            fn get(self) -> u64 {
                self.0
            }
        }

        impl From<$name> for u64 {
            fn from(address: $name) -> u64 {
                address.0
            }
        }
    )*};
}

addresses! {
    /// In the address space of a process.
    UserAddr;
    /// In the CPU's physical address space.
    PhysAddr;
    /// In the kernel's address space.
    KernelAddr;
    /// What a device puts on the bus.
    DmaAddr;
}
