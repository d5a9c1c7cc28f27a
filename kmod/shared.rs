// SPDX-License-Identifier: GPL-2.0

//! What all callers share. The kernel's callbacks carry no pointer of ours, so it is a static.

use crate::{
    cards::Cards,
    published::Published,
    region::Registry,
    source::{bar, claims::Adoptions},
    sys::{
        node::Nodes,
        pci,
        pci_events::{Event, Observer},
        slot::{Filled, Slot},
    },
};
use kernel::{prelude::*, sync::Arc};

#[pin_data]
pub(crate) struct Shared {
    pub(crate) registry: Arc<Registry>,
    pub(crate) adoptions: Arc<Adoptions>,
    #[pin]
    pub(crate) published: Published,
    #[pin]
    pub(crate) cards: Cards,
}

static SHARED: Slot<Shared> = Slot::new();

impl Shared {
    /// Makes [`Self::get`] work, until the result is dropped.
    pub(crate) fn install(nodes: Nodes) -> Result<Filled<Self>> {
        let shared = try_pin_init!(Self {
            registry: Registry::new()?,
            adoptions: Adoptions::new()?,
            published <- Published::new(nodes),
            cards <- Cards::new(),
        });
        SHARED.fill(Arc::pin_init(shared, GFP_KERNEL)?)
    }

    pub(crate) fn get() -> Result<Arc<Self>> {
        SHARED.get()
    }
}

impl Observer for Shared {
    fn before(device: &pci::Device, event: Event) {
        if let Ok(shared) = Self::get() {
            bar::revoke_all(&shared.registry, device, event);
            // A removal begins with this too.
            if matches!(event, Event::Unbind) {
                shared.cards.detach_all(device);
            }
        }
    }
}
