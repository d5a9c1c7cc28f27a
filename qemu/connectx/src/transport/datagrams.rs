// SPDX-License-Identifier: MIT OR Apache-2.0

//! Unreliable datagrams between queue pairs. There is no multicast and no subnet manager.

use super::queue_pair::QueuePair;
use super::resources::Resources;
use super::work_request::{Destination, Service};
use crate::completions::{self, Completion, Opcode, Syndrome};
use crate::controls::Count;
use crate::keys::User;
use crate::layout::{Field, Fields, field};
use crate::packet::{Address, Body, Datagram, GlobalRoute};
use crate::port::Port;
use crate::record;

/// A receive starts with room for the global header, whether there is one or not.
const HEADER: usize = 40;
/// A sender cannot name such a queue key, and gets its own instead.
const CONTROLLED_KEY: u32 = 1 << 31;

pub fn send(
    pair: &QueuePair,
    to: Destination,
    immediate: Option<u32>,
    is_solicited: bool,
    data: Vec<u8>,
    port: &mut Port,
) -> Result<(), Syndrome> {
    let route = match to.global {
        Some((index, destination)) => {
            let source = port.gid(index).ok_or(Syndrome::LocalOperation)?;
            Some(GlobalRoute {
                source,
                destination,
            })
        }
        None => None,
    };
    let queue_key = match to.queue_key & CONTROLLED_KEY {
        0 => to.queue_key,
        _ => pair.context.word(field!(qpc.q_key)),
    };
    let datagram = Datagram {
        queue_key,
        route,
        immediate,
        is_solicited,
        data,
    };
    port.send(pair.number, to.address, Body::Datagram(datagram));
    Ok(())
}

fn global_header(route: GlobalRoute, length: usize) -> [u8; HEADER] {
    const INFINIBAND_TRANSPORT: u8 = 0x1b;
    /// The transport's headers and its checksum.
    const OVERHEAD: usize = 24;
    let mut header = [0; HEADER];
    header.put(Field::bits(0, 4), 6u8);
    header.put(
        Field::bytes(4, 2),
        (length.next_multiple_of(4) + OVERHEAD) as u64,
    );
    header[6] = INFINIBAND_TRANSPORT;
    header[8..24].copy_from_slice(&route.source.to_be_bytes());
    header[24..].copy_from_slice(&route.destination.to_be_bytes());
    header
}

/// An absent page is an error, as the card offers no paging for datagrams.
fn fill_receive(
    pair: &QueuePair,
    datagram: &Datagram,
    resources: &Resources,
) -> Result<(), Syndrome> {
    let receive = pair.receive.as_ref().ok_or(Syndrome::LocalOperation)?;
    if (HEADER + datagram.data.len()) as u64 > receive.segments.length() {
        return Err(Syndrome::LocalLength);
    }
    let user = User {
        domain: receive.domain,
        ..pair.user()
    };
    let put = |offset, data: &[u8]| {
        let result = receive
            .segments
            .scatter(&resources.keys, user, offset, data);
        result.map_err(|_| Syndrome::LocalProtection)
    };
    if let Some(route) = datagram.route {
        put(0, &global_header(route, datagram.data.len()))?;
    }
    put(HEADER as u32, &datagram.data)
}

pub fn receive(pair: &mut QueuePair, from: Address, datagram: Datagram, resources: &mut Resources) {
    let is_wanted = pair.listens_for(Service::Datagrams)
        && datagram.queue_key == pair.context.word(field!(qpc.q_key));
    if !is_wanted || !pair.claim_receive(resources) {
        return;
    }
    if let Err(syndrome) = fill_receive(pair, &datagram, resources) {
        return pair.fail_receive(syndrome, resources);
    }
    let opcode = datagram
        .immediate
        .map_or(Opcode::Received, |_| Opcode::ReceivedWithImmediate);
    let completion = Completion::new(opcode)
        .with(completions::IMMEDIATE, datagram.immediate.unwrap_or(0))
        .with(completions::LENGTH, (HEADER + datagram.data.len()) as u64)
        .with(completions::SOLICITED, datagram.is_solicited)
        .with(completions::HAS_GLOBAL_HEADER, datagram.route.is_some())
        .with(completions::SOURCE_LID, from.lid)
        .with(completions::SOURCE_QUEUE_PAIR, from.queue_pair);
    pair.complete_receive(completion, resources);
    record::add(Count::Datagrams, 1);
}
