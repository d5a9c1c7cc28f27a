// SPDX-License-Identifier: GPL-2.0

//! What all callers share. The kernel's callbacks carry no pointer of ours, so it is a static.

use crate::{
    client::cards::Cards,
    memory::RECHECK,
    published::Published,
    region::{Reason, Registry},
    source::{claims::Adoptions, events},
    sys::{
        compat,
        device_events::{Event, Observer},
        dma,
        node::Nodes,
        pci,
        slot::{Filled, Slot},
        work::Job,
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
    fn pci_event(device: &pci::Device, event: Event) {
        let Ok(shared) = Self::get() else { return };
        let (registry, cards) = (&shared.registry, &shared.cards);
        let revoke = |reason| events::revoke_device(registry, device, reason);
        match event {
            // The PCI core or the new driver may have moved BARs to make room.
            Event::Added | Event::Bound => RECHECK.queue(),
            Event::Bind => {
                revoke(Reason::DriverBound);
                events::revoke_strays(registry);
            }
            Event::Unbind => {
                revoke(Reason::DriverUnbound);
                if compat::LOSES_DMA_OPS {
                    cards.end_all(device);
                }
            }
            // Its driver may have needed DMA until now.
            Event::Unbound => cards.end_all(device),
            Event::Removal => revoke(Reason::DeviceRemoved),
            Event::Reset => {
                revoke(Reason::DeviceReset);
                cards.interrupt(device, Reason::DeviceReset);
            }
            Event::ResetDone => cards.free_held_back(device),
            Event::Error => {
                revoke(Reason::DeviceError);
                cards.interrupt(device, Reason::DeviceError);
            }
        }
    }

    fn wants_reset(device: &pci::Device) -> bool {
        Self::get().is_ok_and(|shared| shared.cards.was_left_aimed(device))
    }

    fn before_platform_unbind(device: &dma::Device) {
        if let Ok(shared) = Self::get() {
            events::revoke_buffers_of(&shared.registry, device);
        }
    }

    fn sleep(is_going_down: bool) {
        let Ok(shared) = Self::get() else { return };
        shared.registry.commons.withheld.set_asleep(is_going_down);
        if is_going_down {
            events::revoke_for_sleep(&shared.registry);
            shared.cards.interrupt_all(Reason::Sleep);
        }
    }
}

/// What [`RECHECK`] runs.
impl Job for Shared {
    fn run() {
        if let Ok(shared) = Self::get() {
            events::revoke_strays(&shared.registry);
        }
    }
}
