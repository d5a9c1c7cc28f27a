// SPDX-License-Identifier: MIT OR Apache-2.0

//! The card as the bus sees it: its registers and doorbells, and its life and death.

use crate::bus;
use crate::command_queue::{self, LOG_SLOT_SIZE, LOG_SLOTS};
use crate::controls::Order;
use crate::events::{Event, INDEX_MASK, Kind};
use crate::firmware::Firmware;
use crate::layout::{Field, Fields, field};
use crate::port::Port;

const fn register(field: Field) -> u64 {
    field.span().start as u64
}

const VERSION: u64 = register(field!(initial_seg.fw_rev_minor));
const INTERFACE_VERSION: u64 = register(field!(initial_seg.cmd_interface_rev));
const COMMAND_QUEUE_HIGH: u64 = register(field!(initial_seg.cmdq_phy_addr_63_32));
const COMMAND_QUEUE_LOW: u64 = register(field!(initial_seg.cmdq_phy_addr_31_12));
const COMMAND_DOORBELL: u64 = register(field!(initial_seg.command_doorbell_vector));
const CLOCK_HIGH: u64 = 0x1000;
const CLOCK_LOW: u64 = 0x1004;
const HEALTH_COUNTER: u64 = 0x1010;
/// In [`COMMAND_QUEUE_LOW`], it tells the driver's health check that the card has started anew.
const AWAITS_DRIVER: u32 = 1 << 8;

const PAGE: u64 = 4096;
const ARM_COMPLETION_QUEUE: u64 = 0x20;
const ARM_EVENT_QUEUE: u64 = 0x40;
const SEND_DOORBELLS: [u64; 8] = [0x800, 0x900, 0xa00, 0xb00, 0xc00, 0xd00, 0xe00, 0xf00];

/// After so many rounds the guest's CPUs get QEMU's lock. A slice takes two.
const ROUNDS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Well,
    Frozen,
    Dead,
}

pub struct Card {
    firmware: Firmware,
    port: Port,
    condition: Condition,
    /// Whether a doorbell is served before its write returns, so that no waiting is counted.
    is_prompt: bool,
    command_queue_high: u32,
    command_queue: Option<u64>,
    /// A bit for each slot whose doorbell has rung.
    commands: u32,
    heartbeat: u32,
}

impl Card {
    pub fn new(port: Port, is_prompt: bool) -> Self {
        Self {
            firmware: Firmware::default(),
            port,
            condition: Condition::Well,
            is_prompt,
            command_queue_high: 0,
            command_queue: None,
            commands: 0,
            heartbeat: 0,
        }
    }

    fn restart(&mut self, condition: Condition) {
        self.firmware.reset(&mut self.port);
        (self.condition, self.command_queue, self.commands) = (condition, None, 0);
    }

    pub fn obey(&mut self, order: Order) {
        match (order, self.condition) {
            (Order::Freeze | Order::Thaw, Condition::Dead) => {}
            (Order::Freeze, _) => self.condition = Condition::Frozen,
            (Order::Thaw, _) => self.condition = Condition::Well,
            (Order::Kill, _) => self.restart(Condition::Dead),
            (Order::Reset, _) => self.restart(Condition::Well),
            (Order::HidePaging, _) => self.firmware.hides_paging = true,
            (Order::ShowPaging, _) => self.firmware.hides_paging = false,
            (Order::RefuseKeyChange, _) => {
                self.firmware.objects.engine.resources.refuses_key_change = true
            }
        }
        bus::work_soon();
    }

    /// Reads the register at an offset that is a multiple of 4.
    pub fn read(&mut self, offset: u64) -> u32 {
        match offset {
            _ if self.condition == Condition::Dead => u32::MAX,
            // Version 20 is a ConnectX-6's, and no release of it has the minor number 99.
            VERSION => (99 << 16) | 20,
            INTERFACE_VERSION => 5 << 16,
            COMMAND_QUEUE_HIGH => self.command_queue_high,
            COMMAND_QUEUE_LOW => {
                let address = self
                    .command_queue
                    .map_or(AWAITS_DRIVER, |address| address as u32);
                address | (LOG_SLOTS << 4) | LOG_SLOT_SIZE
            }
            CLOCK_HIGH => (bus::now() >> 32) as u32,
            CLOCK_LOW => bus::now() as u32,
            HEALTH_COUNTER => {
                let beat = u32::from(self.condition == Condition::Well);
                self.heartbeat = (self.heartbeat + beat) & 0xff_ffff;
                self.heartbeat
            }
            _ => 0,
        }
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        if self.condition == Condition::Dead || bytes.len() < 4 {
            return;
        }
        let value = bytes.word(Field::bytes(0, 4));
        match offset {
            COMMAND_QUEUE_HIGH => self.command_queue_high = value,
            COMMAND_QUEUE_LOW => {
                let address = (u64::from(self.command_queue_high) << 32) | u64::from(value);
                self.command_queue = Some(address / PAGE * PAGE);
            }
            COMMAND_DOORBELL if self.command_queue.is_some() => {
                self.commands |= value;
                self.start_work();
            }
            _ => self.ring(offset, value, bytes),
        }
    }

    /// A write to a page of doorbells. `value` is its first four bytes.
    fn ring(&mut self, offset: u64, value: u32, bytes: &[u8]) {
        let objects = &mut self.firmware.objects;
        if objects.doorbell_pages.get((offset / PAGE) as u32).is_err() {
            return;
        }
        let resources = &mut objects.engine.resources;
        match (offset % PAGE, bytes.len()) {
            (ARM_EVENT_QUEUE, _) => {
                if let Ok(queue) = resources.events.get_mut(value >> 24) {
                    queue.arm(value & INDEX_MASK);
                }
            }
            (ARM_COMPLETION_QUEUE, 8) => {
                let only_urgent = (value >> 24) & 1 != 0;
                if let Ok(queue) = resources
                    .completions
                    .get_mut(bytes.word(Field::bytes(5, 3)))
                {
                    queue.arm(value & INDEX_MASK, only_urgent, &mut resources.events);
                }
            }
            // It is the start of a work request. The whole is read from the queue.
            (doorbell, 8) if SEND_DOORBELLS.contains(&doorbell) => {
                objects.engine.wake(bytes.word(Field::bytes(4, 3)));
                self.start_work();
            }
            _ => {}
        }
    }

    fn start_work(&mut self) {
        while self.is_prompt && self.round().is_some_and(|time| time <= bus::now()) {}
        bus::work_soon();
    }

    fn run_commands(&mut self, base: u64) {
        let rung = std::mem::take(&mut self.commands);
        for slot in (0..1 << LOG_SLOTS).filter(|slot| (rung >> slot) & 1 != 0) {
            // The command that makes the queue for these events is itself polled for.
            let events = &self.firmware.objects.engine.resources.events;
            let is_awaited = events.iter().any(|queue| queue.takes(Kind::Command));
            command_queue::serve(base, slot, |input, room| {
                self.firmware.execute(input, room, &mut self.port)
            });
            if is_awaited {
                let event = Event::new(Kind::Command).with(Field::bytes(32, 4), 1u32 << slot);
                self.firmware.objects.engine.resources.events.raise(event);
            }
        }
    }

    /// Returns the time of the next round, if one is needed.
    fn round(&mut self) -> Option<u64> {
        if self.condition == Condition::Frozen {
            self.port.exchange();
            return None;
        }
        if let Some(base) = self.command_queue {
            self.run_commands(base);
        }
        self.firmware.objects.engine.round(&mut self.port)
    }

    /// Does a bounded amount of work, and asks to be called again when there is more.
    pub fn work(&mut self) {
        for _ in 0..ROUNDS {
            match self.round() {
                None => return,
                Some(time) if time > bus::now() => return bus::work_at(time),
                Some(_) => {}
            }
        }
        bus::work_soon();
    }
}
