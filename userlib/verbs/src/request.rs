// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work requests for the send queue.

use crate::{Local, Remote};
use rdma_sys::{atomic_t, ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode as opcode, rdma_t};

/// One operation for a queue pair to carry out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Request {
    /// RDMA WRITE.
    Write {
        /// The source.
        from: Local,
        /// The destination.
        to: Remote,
    },
    /// RDMA READ.
    Read {
        /// The source.
        from: Remote,
        /// The destination.
        to: Local,
    },
    /// SEND, into the peer's next posted receive.
    Send {
        /// The message.
        from: Local,
    },
    /// SEND that also invalidates one of the peer's memory windows.
    SendWithInvalidate {
        /// The message.
        from: Local,
        /// The window's rkey.
        key: u32,
    },
    /// Atomic addition to 8 aligned bytes.
    FetchAdd {
        /// The word.
        at: Remote,
        /// What to add.
        add: u64,
        /// Where the word's old value goes.
        old: Local,
    },
    /// Atomic compare and swap of 8 aligned bytes.
    CompareSwap {
        /// The word.
        at: Remote,
        /// The value that it must have.
        expect: u64,
        /// Its new value.
        swap: u64,
        /// Where the word's old value goes.
        old: Local,
    },
}

impl Request {
    /// A signalled work request, and the one entry that its `sg_list` must point to.
    pub(crate) fn encode(self, id: u64) -> (ibv_send_wr, ibv_sge) {
        let rdma = |remote: Remote| rdma_t {
            remote_addr: remote.address,
            rkey: remote.key,
        };
        let atomic = |remote: Remote, compare_add, swap| atomic_t {
            remote_addr: remote.address,
            compare_add,
            swap,
            rkey: remote.key,
        };
        // SAFETY: the struct holds only integers and raw pointers.
        let mut raw: ibv_send_wr = unsafe { std::mem::zeroed() };
        let (opcode, local) = match self {
            Self::Write { from, to } => {
                raw.wr.rdma = rdma(to);
                (opcode::IBV_WR_RDMA_WRITE, from)
            }
            Self::Read { from, to } => {
                raw.wr.rdma = rdma(from);
                (opcode::IBV_WR_RDMA_READ, to)
            }
            Self::Send { from } => (opcode::IBV_WR_SEND, from),
            Self::SendWithInvalidate { from, key } => {
                raw.imm_data_invalidated_rkey_union.invalidated_rkey = key;
                (opcode::IBV_WR_SEND_WITH_INV, from)
            }
            Self::FetchAdd { at, add, old } => {
                raw.wr.atomic = atomic(at, add, 0);
                (opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, old)
            }
            Self::CompareSwap {
                at,
                expect,
                swap,
                old,
            } => {
                raw.wr.atomic = atomic(at, expect, swap);
                (opcode::IBV_WR_ATOMIC_CMP_AND_SWP, old)
            }
        };
        raw.wr_id = id;
        raw.opcode = opcode;
        raw.send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        // Some NICs read an entry of length zero as 2 GiB.
        raw.num_sge = (local.length != 0).into();
        (raw, local.encode())
    }
}

impl Local {
    pub(crate) fn encode(self) -> ibv_sge {
        ibv_sge {
            addr: self.address,
            length: self.length,
            lkey: self.key,
        }
    }
}
