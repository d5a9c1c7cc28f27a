// SPDX-License-Identifier: GPL-2.0

//! peermem: RDMA into PCIe BARs, CMA and drivers' mappings, revocable at any moment.
//!
//! Each layer uses only those above it; `docs/architecture.md` has the lock order.
//!
//! 1. [`sys`], [`uapi`], [`refusal`], [`counters`]: the kernel, the ABI and errors.
//! 2. [`extent`], [`rights`], [`memory`]: what memory is, and where.
//! 3. [`region`]: its state, and revocation.
//! 4. [`map`]: addresses for one NIC.
//! 5. [`source`]: where regions come from.
//! 6. [`route`], [`file`]: how NICs and processes get at them.

#![deny(unsafe_code)]
// Overflow checks are on in distribution kernels, so each of these is a panic.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod counters;
mod extent;
mod file;
mod map;
mod memory;
mod refusal;
mod region;
mod rights;
mod route;
mod source;
mod sys;
mod uapi;
mod view;

use kernel::{
    miscdevice::{MiscDeviceOptions, MiscDeviceRegistration},
    prelude::*,
    sync::Arc,
};
use sys::{
    pci,
    pci_events::{self, Event},
    slot::{Filled, Slot},
};

module! {
    type: Peermem,
    name: "peermem",
    description: "Revocable RDMA access to PCIe BARs, CMA and driver mappings",
    license: "GPL",
    imports_ns: ["DMA_BUF"],
}

/// What all callers share.
#[pin_data]
struct Shared {
    registry: Arc<region::Registry>,
    adoptions: Arc<source::adopt::Adoptions>,
    #[pin]
    published: file::Published,
}

static SHARED: Slot<Shared> = Slot::new();

impl pci_events::Observer for Shared {
    fn before(device: &pci::Device, event: Event) {
        if let Ok(shared) = SHARED.get() {
            source::bar::revoke_all(&shared.registry, device, event);
        }
    }
}

/// Whatever holds a region also holds the module, so at unload there is none to tear down.
///
/// Fields drop in order: first the ways in, then what they lead to.
struct Peermem {
    _control: Pin<KBox<MiscDeviceRegistration<file::Control>>>,
    _peer: Option<sys::peer::Registration>,
    _pci: pci_events::Registration,
    _shared: Filled<Shared>,
}

impl kernel::Module for Peermem {
    fn init(_: &'static ThisModule) -> Result<Self> {
        let shared = try_pin_init!(Shared {
            registry: region::Registry::new()?,
            adoptions: source::adopt::Adoptions::new()?,
            published <- file::Published::new(),
        });
        let shared = SHARED.fill(Arc::pin_init(shared, GFP_KERNEL)?)?;
        let pci = pci_events::Registration::new::<Shared>()?;
        let peer = sys::peer::Registration::new::<route::peer::Mr>()?;
        if peer.is_none() {
            pr_info!("the RDMA core has no peer-memory ABI; only the dma-buf route is available\n");
        }
        let control = MiscDeviceRegistration::register(MiscDeviceOptions { name: c"peermem" });
        Ok(Self {
            _control: KBox::pin_init(control, GFP_KERNEL)?,
            _peer: peer,
            _pci: pci,
            _shared: shared,
        })
    }
}
