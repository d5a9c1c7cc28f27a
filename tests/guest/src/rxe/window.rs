// SPDX-License-Identifier: MIT OR Apache-2.0

//! A bare type 2 memory window. The library's pool would refuse the mistakes that tests make.

use crate::support::{Nic, PATIENCE};
use anyhow::{Context, Result};
use nix::errno::Errno;
use peermem_verbs::{Access, Buffer, Loopback, MemoryRegion, Remote, Request};
use rdma_sys::{bind_mw_t, ibv_access_flags, ibv_mw, ibv_mw_bind_info, ibv_send_wr, ibv_wr_opcode};
use std::ops::Range;
use std::ptr::{self, NonNull};

/// A window on a connection of its own. Drop it before its MR.
pub struct Window {
    raw: NonNull<ibv_mw>,
    start: Remote,
    pair: Loopback,
}

impl Window {
    pub fn bind(
        nic: &Nic,
        mr: &MemoryRegion,
        range: Range<usize>,
        zero_based: bool,
    ) -> Result<Self> {
        let pair = Loopback::new(&nic.domain, &nic.port, 4)?;
        let kind = rdma_sys::ibv_mw_type::IBV_MW_TYPE_2;
        // SAFETY: the domain is live, and `pair` keeps it so.
        let raw = unsafe { rdma_sys::ibv_alloc_mw(nic.domain.as_raw(), kind) };
        let raw = NonNull::new(raw).with_context(Errno::last)?;
        // SAFETY: the window is live.
        let key = unsafe { raw.as_ref() }.rkey ^ 1;

        let address = mr.remote(range.start).address;
        let (first, origin) = match zero_based {
            true => (0, ibv_access_flags::IBV_ACCESS_ZERO_BASED.0),
            false => (address, 0),
        };
        let start = Remote {
            address: first,
            key,
        };
        let this = Self { raw, start, pair };
        this.run(ibv_wr_opcode::IBV_WR_BIND_MW, |request| {
            request.bind_mw_tso_union.bind_mw = bind_mw_t {
                mw: raw.as_ptr(),
                rkey: key,
                bind_info: ibv_mw_bind_info {
                    mr: mr.as_raw(),
                    addr: address,
                    length: range.len() as u64,
                    mw_access_flags: (Access::REMOTE_READ | Access::REMOTE_WRITE).bits() | origin,
                },
            };
        })?;
        Ok(this)
    }

    pub fn invalidate(&self) -> Result<()> {
        self.run(ibv_wr_opcode::IBV_WR_LOCAL_INV, |request| {
            request.imm_data_invalidated_rkey_union.invalidated_rkey = self.start.key;
        })
    }

    /// The peer WRITEs at `offset` from the window's start.
    pub fn write(&self, offset: isize, bytes: &[u8]) -> peermem_verbs::Result<()> {
        let buffer = Buffer::new(self.pair.initiator.domain(), bytes.len())?;
        buffer.write(0, bytes);
        let (from, to) = (buffer.local(0, bytes.len()), self.at(offset));
        self.pair
            .initiator
            .run(Request::Write { from, to }, PATIENCE)
            .map(drop)
    }

    pub fn read(&self, offset: isize, length: usize) -> peermem_verbs::Result<Vec<u8>> {
        let buffer = Buffer::new(self.pair.initiator.domain(), length)?;
        let (from, to) = (self.at(offset), buffer.local(0, length));
        self.pair
            .initiator
            .run(Request::Read { from, to }, PATIENCE)?;
        Ok(buffer.read(0, length))
    }

    fn at(&self, offset: isize) -> Remote {
        let address = self.start.address.wrapping_add_signed(offset as i64);
        Remote {
            address,
            ..self.start
        }
    }

    /// Runs a request on the side that owns the window.
    fn run(&self, opcode: ibv_wr_opcode::Type, fill: impl FnOnce(&mut ibv_send_wr)) -> Result<()> {
        // SAFETY: the struct holds only integers and raw pointers.
        let mut request: ibv_send_wr = unsafe { std::mem::zeroed() };
        request.opcode = opcode;
        request.send_flags = rdma_sys::ibv_send_flags::IBV_SEND_SIGNALED.0;
        fill(&mut request);
        let owner = &self.pair.target;
        // SAFETY: the pair, the window and its MR are live.
        let code =
            unsafe { rdma_sys::ibv_post_send(owner.as_raw(), &mut request, &mut ptr::null_mut()) };
        assert_eq!(code, 0, "ibv_post_send");
        owner.sends().wait(PATIENCE)?.ok()?;
        Ok(())
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // SAFETY: the window is ours.
        unsafe { rdma_sys::ibv_dealloc_mw(self.raw.as_ptr()) };
    }
}
