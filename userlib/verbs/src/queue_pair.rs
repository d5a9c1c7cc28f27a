// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reliable connected queue pairs.

use crate::{
    Access, Completion, CompletionQueue, Endpoint, Local, Port, ProtectionDomain, Request, Result,
    error::check, mlx5, owned::Owned,
};
use rdma_sys::{ibv_qp, ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_init_attr, ibv_qp_state};
use std::{mem, ptr, sync::Arc, time::Duration};

/// 4.096 µs × 2^18, about a second: long enough for a peer that is emulated.
const ACK_TIMEOUT: u8 = 18;
const RETRIES: u8 = 7;
/// 7 means that a SEND waits for ever for a receive to be posted.
const RECEIVER_NOT_READY_RETRIES: u8 = 7;
/// The code for 0.64 ms.
const RECEIVER_NOT_READY_DELAY: u8 = 12;
const HOP_LIMIT: u8 = 64;
const MAX_READS: i32 = 16;

/// A reliable connected queue pair with its two completion queues. A work request that fails
/// stops it for good. Clones share it.
#[derive(Clone)]
pub struct QueuePair {
    // In the order of destruction.
    pair: Arc<Owned<ibv_qp>>,
    sends: Arc<CompletionQueue>,
    receives: Arc<CompletionQueue>,
    domain: ProtectionDomain,
    port: Port,
    reads: u8,
}

impl QueuePair {
    /// Makes a queue pair with room for `depth` requests and as many receives. Receives can be
    /// posted at once; requests need [`Self::connect`].
    pub fn new(domain: &ProtectionDomain, port: &Port, depth: u32) -> Result<Self> {
        let limits = domain.device().attributes()?;
        let reads = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom);
        let sends = CompletionQueue::new(domain.device(), depth)?;
        let receives = CompletionQueue::new(domain.device(), depth)?;

        // SAFETY: the struct holds only integers and raw pointers.
        let mut wanted: ibv_qp_init_attr = unsafe { mem::zeroed() };
        wanted.qp_type = rdma_sys::ibv_qp_type::IBV_QPT_RC;
        (wanted.send_cq, wanted.recv_cq) = (sends.as_raw(), receives.as_raw());
        (wanted.cap.max_send_wr, wanted.cap.max_recv_wr) = (depth, depth);
        (wanted.cap.max_send_sge, wanted.cap.max_recv_sge) = (1, 1);
        // SAFETY: the domain and the queues outlive the new pair, which is ours.
        let pair = unsafe {
            let pair = mlx5::create_qp(domain.as_raw(), &wanted)
                .unwrap_or_else(|| rdma_sys::ibv_create_qp(domain.as_raw(), &mut wanted));
            Owned::new("ibv_create_qp", pair, rdma_sys::ibv_destroy_qp)
        }?;

        let this = Self {
            pair: Arc::new(pair),
            sends: Arc::new(sends),
            receives: Arc::new(receives),
            domain: domain.clone(),
            port: *port,
            reads: reads.clamp(0, MAX_READS) as u8,
        };
        this.enter(ibv_qp_state::IBV_QPS_INIT, |attributes| {
            attributes.port_num = port.number;
            attributes.qp_access_flags = Access::widest(&limits).bits();
            Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS
        })?;
        Ok(this)
    }

    /// What the peer passes to [`Self::connect`].
    pub fn endpoint(&self) -> Endpoint {
        Endpoint {
            gid: self.port.gid,
            lid: self.port.lid,
            // SAFETY: the pair is live, and its number never changes.
            queue_pair: unsafe { (*self.as_raw()).qp_num },
            mtu: self.port.mtu,
            reads: self.reads,
        }
    }

    /// Connects to `peer`, which must connect to this pair before a request is posted.
    pub fn connect(&self, peer: &Endpoint) -> Result<()> {
        self.enter(ibv_qp_state::IBV_QPS_RTR, |attributes| {
            attributes.path_mtu = self.port.mtu.min(peer.mtu);
            attributes.dest_qp_num = peer.queue_pair;
            attributes.max_dest_rd_atomic = self.reads;
            attributes.min_rnr_timer = RECEIVER_NOT_READY_DELAY;
            let path = &mut attributes.ah_attr;
            path.port_num = self.port.number;
            path.dlid = peer.lid;
            path.is_global = self.port.global.into();
            path.grh.dgid.raw = peer.gid.octets();
            path.grh.sgid_index = self.port.gid_index;
            path.grh.hop_limit = HOP_LIMIT;
            Mask::IBV_QP_AV
                | Mask::IBV_QP_PATH_MTU
                | Mask::IBV_QP_DEST_QPN
                | Mask::IBV_QP_RQ_PSN
                | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                | Mask::IBV_QP_MIN_RNR_TIMER
        })?;
        self.enter(ibv_qp_state::IBV_QPS_RTS, |attributes| {
            attributes.timeout = ACK_TIMEOUT;
            attributes.retry_cnt = RETRIES;
            attributes.rnr_retry = RECEIVER_NOT_READY_RETRIES;
            attributes.max_rd_atomic = self.reads.min(peer.reads);
            Mask::IBV_QP_TIMEOUT
                | Mask::IBV_QP_RETRY_CNT
                | Mask::IBV_QP_RNR_RETRY
                | Mask::IBV_QP_SQ_PSN
                | Mask::IBV_QP_MAX_QP_RD_ATOMIC
        })
    }

    /// Posts `request`. Its completion, which carries `id`, arrives on [`Self::sends`].
    pub fn post(&self, id: u64, request: Request) -> Result<()> {
        let (mut raw, mut entry) = request.encode(id);
        raw.sg_list = &mut entry;
        // SAFETY: the pair is live, and the request is copied before the call returns. The NIC
        // touches only memory whose owner has registered it.
        let code =
            unsafe { rdma_sys::ibv_post_send(self.as_raw(), &mut raw, &mut ptr::null_mut()) };
        check("ibv_post_send", code)
    }

    /// Offers `into` for one SEND of the peer. The completion arrives on [`Self::receives`].
    pub fn post_receive(&self, id: u64, into: Local) -> Result<()> {
        let mut entry = into.encode();
        let mut raw = rdma_sys::ibv_recv_wr {
            wr_id: id,
            next: ptr::null_mut(),
            sg_list: &mut entry,
            num_sge: (into.length != 0).into(),
        };
        // SAFETY: as in `post`.
        let code =
            unsafe { rdma_sys::ibv_post_recv(self.as_raw(), &mut raw, &mut ptr::null_mut()) };
        check("ibv_post_recv", code)
    }

    /// Posts `request` on an idle send queue, and waits at most `limit` for it to succeed.
    pub fn run(&self, request: Request, limit: Duration) -> Result<Completion> {
        self.post(0, request)?;
        self.sends.wait(limit)?.ok()
    }

    /// The protection domain that it is in.
    pub fn domain(&self) -> &ProtectionDomain {
        &self.domain
    }

    /// Where requests complete.
    pub fn sends(&self) -> &CompletionQueue {
        &self.sends
    }

    /// Where receives complete.
    pub fn receives(&self) -> &CompletionQueue {
        &self.receives
    }

    /// The verbs object, valid while `self` lives. Only signalled requests complete.
    pub fn as_raw(&self) -> *mut ibv_qp {
        self.pair.as_ptr()
    }

    /// Moves to `state`. `fill` returns the mask of its attributes; those it leaves are zero.
    fn enter(
        &self,
        state: ibv_qp_state::Type,
        fill: impl FnOnce(&mut ibv_qp_attr) -> Mask,
    ) -> Result<()> {
        // SAFETY: the struct holds only integers.
        let mut attributes: ibv_qp_attr = unsafe { mem::zeroed() };
        attributes.qp_state = state;
        let mask = fill(&mut attributes) | Mask::IBV_QP_STATE;
        // SAFETY: the pair is live and `attributes` is initialised.
        let code = unsafe { rdma_sys::ibv_modify_qp(self.as_raw(), &mut attributes, mask.0 as _) };
        check("ibv_modify_qp", code)
    }
}

/// Two queue pairs on one port, connected to each other.
pub struct Loopback {
    /// By convention, the side that posts requests.
    pub initiator: QueuePair,
    /// By convention, the side that serves them and posts receives.
    pub target: QueuePair,
}

impl Loopback {
    /// Makes and connects both, each as [`QueuePair::new`] does.
    pub fn new(domain: &ProtectionDomain, port: &Port, depth: u32) -> Result<Self> {
        let initiator = QueuePair::new(domain, port, depth)?;
        let target = QueuePair::new(domain, port, depth)?;
        initiator.connect(&target.endpoint())?;
        target.connect(&initiator.endpoint())?;
        Ok(Self { initiator, target })
    }
}
