// SPDX-License-Identifier: MIT OR Apache-2.0

//! Two endpoints of one domain, connected to each other.

use crate::sys::*;
use crate::{Domain, Info, Object, Registration};
use anyhow::{Result, ensure};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

const PATIENCE_MS: i32 = 60_000;

/// A connection from a domain to itself.
pub struct Loopback<'a> {
    // In the order of closing.
    client: Object<fid_ep>,
    _server: Object<fid_ep>,
    _listener: Object<fid_pep>,
    completions: Object<fid_cq>,
    _events: Object<fid_eq>,
    domain: PhantomData<&'a Domain>,
}

fn next_event(events: &Object<fid_eq>, expected: u32) -> Result<fi_eq_cm_entry> {
    let (mut kind, mut entry) = (0, fi_eq_cm_entry::default());
    let (buffer, size) = ((&raw mut entry).cast(), size_of::<fi_eq_cm_entry>());
    // SAFETY: the queue is live, and the buffer has that size.
    unsafe { call!(events.0, ops => sread(&mut kind, buffer, size, PATIENCE_MS, 0)) }?;
    ensure!(kind == expected, "event {kind} came in place of {expected}");
    Ok(entry)
}

impl<'a> Loopback<'a> {
    /// Listens, connects and accepts.
    pub fn new(domain: &'a Domain) -> Result<Self> {
        let (fabric, none) = (domain.fabric.0, null_mut());
        let mut wanted = fi_eq_attr {
            wait_obj: FI_WAIT_UNSPEC,
            ..Default::default()
        };
        let events = Object::open(|out| {
            // SAFETY: the fabric is live.
            unsafe { call!(fabric, ops => eq_open(&mut wanted, out, none)) }
        })?;
        let mut wanted = fi_cq_attr {
            format: FI_CQ_FORMAT_CONTEXT,
            wait_obj: FI_WAIT_UNSPEC,
            ..Default::default()
        };
        // SAFETY: the domain is live.
        let completions = Object::open(|out| unsafe {
            call!(domain.domain.0, ops => cq_open(&mut wanted, out, none))
        })?;
        // SAFETY: every object named is live, and the queues are closed after the endpoints.
        let endpoint = |info: &Info| unsafe {
            let endpoint =
                Object::open(|out| call!(domain.domain.0, ops => endpoint(info.0, out, none)))?;
            call!(endpoint.fid(), ops => bind(events.fid(), 0))?;
            call!(endpoint.fid(), ops => bind(completions.fid(), (FI_SEND | FI_RECV).into()))?;
            call!(endpoint.fid(), ops => control(FI_ENABLE as _, none))?;
            anyhow::Ok(endpoint)
        };

        let route = Info::find(&domain.address, 0)?;
        // SAFETY: as above.
        let (listener, client, server) = unsafe {
            let listener =
                Object::open(|out| call!(fabric, ops => passive_ep(domain.info.0, out, none)))?;
            call!(listener.fid(), ops => bind(events.fid(), 0))?;
            call!(listener.0, cm => listen())?;
            let client = endpoint(&route)?;
            call!(client.0, cm => connect((*route.0).dest_addr, null(), 0))?;
            let server = endpoint(&Info(next_event(&events, FI_CONNREQ)?.info))?;
            call!(server.0, cm => accept(null(), 0))?;
            (listener, client, server)
        };
        for _end in 0..2 {
            next_event(&events, FI_CONNECTED)?;
        }
        Ok(Self {
            client,
            _server: server,
            _listener: listener,
            completions,
            _events: events,
            domain: PhantomData,
        })
    }

    /// `fi_write` of all of `from` to the start of `to`. Returns when it has completed.
    pub fn write(&self, from: &Registration, to: &Registration) -> Result<()> {
        let mut entry = fi_cq_entry::default();
        let (source, target, context) =
            (from.start.cast(), to.start as u64, (&raw mut entry).cast());
        // SAFETY: the objects are live, the memory is registered, and there is room for one entry.
        unsafe {
            let descriptor = (*from.region.0).mem_desc;
            call!(self.client.0, rma => write(source, from.length, descriptor, 0, target, to.key(), context))?;
            call!(self.completions.0, ops => sread(context, 1, null(), PATIENCE_MS))
        }
    }
}
