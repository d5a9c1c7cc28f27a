// SPDX-License-Identifier: MIT OR Apache-2.0

//! The port: its addresses, and the way of a packet to itself or down the cable.

use crate::cable::Cable;
use crate::packet::{Address, Answer, Body, Packet};
use std::collections::{HashMap, VecDeque};

/// The port has its own GID and one alias.
const GIDS: u32 = 2;
const LINK_LOCAL: u128 = 0xfe80 << 112;
/// With this many packets waiting, as on a frozen card, datagrams are dropped.
const MOST_WAITING: usize = 4096;

pub struct Port {
    pub lid: u16,
    cable: Option<Cable>,
    arrived: VecDeque<Packet>,
    /// The sender and the receiver of each request that went down the cable, by its serial number.
    unanswered: HashMap<u64, (Address, Address)>,
    last_serial: u64,
}

impl Port {
    pub fn new(lid: u16, cable: Option<Cable>) -> Self {
        Self {
            lid,
            cable,
            arrived: VecDeque::new(),
            unanswered: HashMap::new(),
            last_serial: 0,
        }
    }

    pub fn guid(&self) -> u64 {
        0x0002_c903_0000_0000 | (u64::from(self.lid) << 8)
    }

    pub fn gid(&self, index: u32) -> Option<u128> {
        (index < GIDS).then(|| LINK_LOCAL | u128::from(self.guid() + u64::from(index)))
    }

    /// No reset repeats one, so a late answer cannot be taken for that of a new request.
    pub fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn send(&mut self, queue_pair: u32, to: Address, body: Body) {
        let from = Address {
            lid: self.lid,
            queue_pair,
        };
        let packet = Packet { from, to, body };
        match (&mut self.cable, &packet.body) {
            _ if to.lid == self.lid => self.arrive(packet),
            (Some(cable), Body::Datagram(_)) if cable.is_congested() => {}
            (Some(cable), body) => {
                if let Body::Request(request) = body {
                    self.unanswered.insert(request.serial, (from, to));
                }
                cable.queue(&packet);
            }
            (None, Body::Request(request)) => self.report_loss(request.serial, from, to),
            (None, _) => {}
        }
    }

    fn report_loss(&mut self, serial: u64, sender: Address, receiver: Address) {
        let body = Body::Answer(serial, Answer::Dropped);
        self.arrive(Packet {
            from: receiver,
            to: sender,
            body,
        });
    }

    fn arrive(&mut self, packet: Packet) {
        if self.arrived.len() < MOST_WAITING || !matches!(packet.body, Body::Datagram(_)) {
            self.arrived.push_back(packet);
        }
    }

    /// Moves what it can along the cable, in both directions.
    pub fn exchange(&mut self) {
        let Some(cable) = &mut self.cable else { return };
        let Ok(packets) = cable.flush().and_then(|()| cable.receive()) else {
            self.cable = None;
            for (serial, (from, to)) in std::mem::take(&mut self.unanswered) {
                self.report_loss(serial, from, to);
            }
            return;
        };
        for packet in packets {
            if let Body::Answer(serial, _) = packet.body {
                self.unanswered.remove(&serial);
            }
            self.arrive(packet);
        }
    }

    pub fn has_arrivals(&self) -> bool {
        !self.arrived.is_empty()
    }

    pub fn next_arrival(&mut self) -> Option<Packet> {
        self.arrived.pop_front()
    }
}
