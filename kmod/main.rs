// SPDX-License-Identifier: GPL-2.0

//! peermem: RDMA into PCIe BARs, CMA and drivers' mappings, with revocation.
//!
//! Each layer uses only those above it; `docs/architecture.md` has the lock order.
//!
//! 1. [`uapi`], [`refusal`], [`rights`], [`counters`], [`allocation`], [`few`]: the ABI and helpers.
//! 2. [`extent`], [`address`], [`range`]: ranges, and the kinds of address.
//! 3. [`admit`]: the rules, which say what a device may have.
//! 4. [`sys`]: the kernel, behind safe wrappers.
//! 5. [`memory`], [`region`]: what memory is, its state, its grants, and revocation.
//! 6. [`source`], [`published`]: where regions come from, and who keeps them.
//! 7. [`client`], [`globals`], [`file`]: how devices and processes get at them.

#![deny(unsafe_code)]
// Overflow checks are on in distribution kernels, so each of these is a panic.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod address;
mod admit;
mod allocation;
mod client;
mod counters;
mod extent;
mod few;
mod file;
mod globals;
mod memory;
mod published;
mod range;
mod refusal;
mod region;
mod rights;
mod source;
mod sys;
mod uapi;

use globals::Globals;
use kernel::{
    miscdevice::{MiscDeviceOptions, MiscDeviceRegistration},
    prelude::*,
};
use sys::{fs::node::DeviceNodes, pci::events, slot::Filled, work};

module! {
    type: Peermem,
    name: "peermem",
    description: "Revocable RDMA access to PCIe BARs, CMA and driver mappings",
    license: "GPL",
    imports_ns: ["DMA_BUF"],
}

/// Whatever holds a region also holds the module, so at unload there is none to tear down.
///
/// Fields drop in order: first the ways in, then what they lead to.
struct Peermem {
    _control: Pin<KBox<MiscDeviceRegistration<file::Control>>>,
    _peer: Option<sys::peer::Registration<client::peer::Mr>>,
    _devices: events::Registration,
    _recheck: work::Started,
    _shared: Filled<Globals>,
}

impl kernel::Module for Peermem {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let globals = Globals::install(DeviceNodes::new::<file::Handle>()?)?;
        let recheck = memory::RECHECK.start::<Globals>()?;
        let devices = events::Registration::new::<Globals>()?;
        let peer = sys::peer::Registration::new()?;
        if peer.is_none() {
            pr_info!("the RDMA core has no peer-memory ABI; only the dma-buf route is available\n");
        }
        let control = MiscDeviceRegistration::register(MiscDeviceOptions { name: c"peermem" });
        Ok(Self {
            _control: KBox::pin_init(control, GFP_KERNEL)?,
            _peer: peer,
            _devices: devices,
            _recheck: recheck,
            _shared: globals,
        })
    }
}
