// SPDX-License-Identifier: GPL-2.0

//! What all callers share. The kernel's callbacks carry no pointer of ours, so it is a static.

use crate::{
    client::{cards::Cards, interrupts::Interrupts},
    memory::RECHECK,
    published::Published,
    region::{Reason, Registry},
    source::{adopt::adoptions::Adoptions, events},
    sys::{
        compat, dma,
        fs::node::DeviceNodes,
        pci::{
            self,
            events::{DeviceEvent, Observer},
        },
        slot::{Filled, Slot},
        uevent,
        work::Job,
    },
};
use kernel::{prelude::*, sync::Arc};

#[pin_data]
pub(crate) struct Globals {
    pub(crate) registry: Arc<Registry>,
    pub(crate) adoptions: Arc<Adoptions>,
    pub(crate) interrupts: Arc<Interrupts>,
    #[pin]
    pub(crate) published: Published,
    #[pin]
    pub(crate) cards: Cards,
}

static GLOBALS: Slot<Globals> = Slot::new();

impl Globals {
    /// Makes [`Self::get`] work, until the result is dropped.
    pub(crate) fn install(nodes: DeviceNodes) -> Result<Filled<Self>> {
        let globals = try_pin_init!(Self {
            registry: Registry::new()?,
            adoptions: Adoptions::new()?,
            interrupts: Interrupts::new()?,
            published <- Published::new(nodes),
            cards <- Cards::new(),
        });
        GLOBALS.fill(Arc::pin_init(globals, GFP_KERNEL)?)
    }

    pub(crate) fn get() -> Result<Arc<Self>> {
        GLOBALS.get()
    }
}

impl Observer for Globals {
    fn pci_event(device: &pci::Device, event: DeviceEvent) {
        let Ok(globals) = Self::get() else { return };
        let (registry, cards) = (&globals.registry, &globals.cards);
        let revoke = |reason| {
            events::revoke_device(registry, device, reason);
            globals.interrupts.end(device.address());
        };
        match event {
            // The PCI core or the new driver may have moved BARs to make room.
            DeviceEvent::Added | DeviceEvent::Bound => RECHECK.queue(),
            DeviceEvent::Bind => {
                revoke(Reason::DriverBound);
                events::revoke_strays(registry);
            }
            DeviceEvent::Unbind => {
                revoke(Reason::DriverUnbound);
                if compat::LOSES_DMA_OPS {
                    cards.end_all(device);
                }
            }
            // Its driver may have needed DMA until now.
            DeviceEvent::Unbound => cards.end_all(device),
            DeviceEvent::Removal => revoke(Reason::DeviceRemoved),
            DeviceEvent::Reset => {
                revoke(Reason::DeviceReset);
                cards.interrupt(device, Reason::DeviceReset);
            }
            DeviceEvent::ResetDone => cards.free_held_back(device),
            DeviceEvent::Error => {
                revoke(Reason::DeviceError);
                cards.interrupt(device, Reason::DeviceError);
            }
            DeviceEvent::Recovered => uevent::about_devices(c"recovered"),
        }
    }

    fn wants_reset(device: &pci::Device) -> bool {
        Self::get().is_ok_and(|globals| globals.cards.was_left_aimed(device))
    }

    fn before_platform_unbind(device: &dma::Device) {
        if let Ok(globals) = Self::get() {
            events::revoke_buffers_of(&globals.registry, device);
        }
    }

    fn sleep(is_going_down: bool) {
        let Ok(globals) = Self::get() else { return };
        globals.registry.services.withheld.set_asleep(is_going_down);
        if is_going_down {
            events::revoke_for_sleep(&globals.registry);
            globals.interrupts.end_all();
            globals.cards.interrupt_all(Reason::Sleep);
        } else {
            uevent::about_devices(c"awake");
        }
    }
}

/// What [`RECHECK`] runs.
impl Job for Globals {
    fn run() {
        if let Ok(globals) = Self::get() {
            events::revoke_strays(&globals.registry);
        }
    }
}
