// SPDX-License-Identifier: MIT OR Apache-2.0

//! The reserved memory in the device tree of the machine `non-coherent`.

/// A child of `/reserved-memory`.
#[derive(Clone, Copy, Debug)]
pub struct Reserved {
    /// The node's name, without its unit address.
    pub name: &'static str,
    /// Its physical address.
    pub start: u64,
    /// Its size in bytes.
    pub length: u64,
}

impl Reserved {
    /// The node's whole name, such as `frames@60000000`.
    pub fn node(&self) -> String {
        format!("{}@{:x}", self.name, self.start)
    }
}

/// A reusable `shared-dma-pool`, which Linux makes a CMA area. It is not the default one.
pub const FRAMES: Reserved = Reserved {
    name: "frames",
    start: 0x6000_0000,
    length: 32 << 20,
};

/// RAM with `no-map`, which Linux leaves alone.
pub const CARVEOUT: Reserved = Reserved {
    name: "carveout",
    start: 0x6400_0000,
    length: 16 << 20,
};
