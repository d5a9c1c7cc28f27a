// SPDX-License-Identifier: MIT OR Apache-2.0

//! Flush and atomic write, which need an extended queue pair.

use crate::support::{Nic, PATIENCE};
use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use peermem_verbs::{Access, Loopback, Remote, Status};
use rdma_sys::{
    ibv_access_flags as Flags, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask as Mask,
    ibv_qp_create_send_ops_flags as Operations, ibv_qp_ex, ibv_qp_init_attr_ex,
    ibv_qp_init_attr_mask as InitMask, ibv_qp_state as State,
};
use std::mem::zeroed;
use std::ptr::NonNull;

pub const FLUSH_GLOBAL: u8 = 1;
pub const FLUSH_PERSISTENT: u8 = 2;
const FLUSH_RANGE: u8 = 0;

/// Two extended queue pairs, connected to each other.
pub struct ExtendedPair {
    initiator: Extended,
    target: Extended,
    /// Lends its settings and its completion queue, so it is dropped last.
    model: Loopback,
}

struct Extended(NonNull<ibv_qp>);

impl Extended {
    fn new(nic: &Nic, model: &Loopback) -> Result<Self> {
        let queue = model.initiator.sends().as_raw();
        // SAFETY: the struct holds only integers and raw pointers.
        let mut wanted: ibv_qp_init_attr_ex = unsafe { zeroed() };
        wanted.qp_type = rdma_sys::ibv_qp_type::IBV_QPT_RC;
        (wanted.send_cq, wanted.recv_cq, wanted.pd) = (queue, queue, nic.domain.as_raw());
        (
            wanted.cap.max_send_wr,
            wanted.cap.max_send_sge,
            wanted.sq_sig_all,
        ) = (1, 1, 1);
        wanted.comp_mask =
            (InitMask::IBV_QP_INIT_ATTR_PD | InitMask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS).0;
        let operations = Operations::IBV_QP_EX_WITH_FLUSH | Operations::IBV_QP_EX_WITH_ATOMIC_WRITE;
        wanted.send_ops_flags = operations.0.into();
        // SAFETY: `model` keeps the device, the domain and the queue alive.
        let raw = unsafe { rdma_sys::ibv_create_qp_ex(nic.domain.device().as_raw(), &mut wanted) };
        NonNull::new(raw).map(Self).with_context(Errno::last)
    }

    fn connect(&self, peer: &Self, model: &Loopback) -> Result<()> {
        let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let responder =
            Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let requester = Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        let all = (init | path | responder | retries | requester).0 as _;

        // SAFETY: both structs hold only integers and raw pointers, and the pairs are live.
        let mut settings = unsafe {
            let mut settings: ibv_qp_attr = zeroed();
            let code =
                rdma_sys::ibv_query_qp(model.initiator.as_raw(), &mut settings, all, &mut zeroed());
            ensure!(code == 0, "ibv_query_qp: {}", Errno::from_raw(code));
            settings.dest_qp_num = peer.0.as_ref().qp_num;
            settings
        };
        let flushes = Flags::IBV_ACCESS_FLUSH_GLOBAL | Flags::IBV_ACCESS_FLUSH_PERSISTENT;
        settings.qp_access_flags = Access::ALL.bits() | flushes.0;
        for (state, mask) in [
            (State::IBV_QPS_INIT, init),
            (State::IBV_QPS_RTR, path | responder),
            (State::IBV_QPS_RTS, retries | requester),
        ] {
            settings.qp_state = state;
            let mask = (mask | Mask::IBV_QP_STATE).0 as _;
            // SAFETY: the pair is live.
            let code = unsafe { rdma_sys::ibv_modify_qp(self.0.as_ptr(), &mut settings, mask) };
            ensure!(code == 0, "ibv_modify_qp: {}", Errno::from_raw(code));
        }
        Ok(())
    }
}

impl Drop for Extended {
    fn drop(&mut self) {
        // SAFETY: the pair is ours.
        unsafe { rdma_sys::ibv_destroy_qp(self.0.as_ptr()) };
    }
}

impl ExtendedPair {
    pub fn new(nic: &Nic) -> Result<Self> {
        let model = Loopback::new(&nic.domain, &nic.port, 4)?;
        let this = Self {
            initiator: Extended::new(nic, &model)?,
            target: Extended::new(nic, &model)?,
            model,
        };
        this.initiator.connect(&this.target, &this.model)?;
        this.target.connect(&this.initiator, &this.model)?;
        Ok(this)
    }

    pub fn atomic_write(&self, to: Remote, word: [u8; 8]) -> Result<Status> {
        // SAFETY: the pair was made for this operation, which copies the 8 bytes at once.
        self.run(|pair| unsafe {
            let write = (*pair).wr_atomic_write.expect("the operation");
            write(pair, to.key, to.address, word.as_ptr().cast());
        })
    }

    pub fn flush(&self, start: Remote, length: usize, placement: u8) -> Result<Status> {
        // SAFETY: the pair was made for this operation.
        self.run(|pair| unsafe {
            let flush = (*pair).wr_flush.expect("the operation");
            flush(
                pair,
                start.key,
                start.address,
                length,
                placement,
                FLUSH_RANGE,
            );
        })
    }

    fn run(&self, build: impl FnOnce(*mut ibv_qp_ex)) -> Result<Status> {
        // SAFETY: the pair is live and extended.
        let code = unsafe {
            let pair = rdma_sys::ibv_qp_to_qp_ex(self.initiator.0.as_ptr());
            rdma_sys::ibv_wr_start(pair);
            build(pair);
            rdma_sys::ibv_wr_complete(pair)
        };
        ensure!(code == 0, "ibv_wr_complete: {}", Errno::from_raw(code));
        Ok(self.model.initiator.sends().wait(PATIENCE)?.status)
    }
}
