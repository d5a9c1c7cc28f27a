// SPDX-License-Identifier: MIT OR Apache-2.0

//! A pool of type 2 memory windows: short-lived grants that cost a work request, not a system call
//! of their own.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use nix::errno::Errno;
use rdma_sys::{
    bind_mw_t, ibv_mw, ibv_mw_bind_info, ibv_mw_type, ibv_qp_attr, ibv_qp_attr_mask,
    ibv_qp_init_attr, ibv_send_flags, ibv_send_wr, ibv_wr_opcode,
};

use crate::bounds::check_within;
use crate::error::{During, Failure};
use crate::{Access, Bytes, Cause, Mr, Qp, Result};

/// The low byte of an rkey changes with each bind; the rest names the window.
const TAG_BITS: u32 = 8;

/// A grant to send to the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The key, valid on the pool's queue pair only.
    pub rkey: u32,
    /// The address by which the peer names the first byte.
    pub address: u64,
    /// The length in bytes.
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Free,
    BindQueued,
    Bound,
    InvalidateQueued,
}

#[derive(Debug)]
struct Slot {
    /// Invariant: it is allocated until `drop`.
    mw: NonNull<ibv_mw>,
    /// The key of the latest bind, queued or posted.
    rkey: u32,
    phase: Phase,
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: The window is allocated by the invariant, and is not used again.
        unsafe { rdma_sys::ibv_dealloc_mw(self.mw.as_ptr()) };
    }
}

/// Memory windows over one MR, for one queue pair.
///
/// [`bind`](Self::bind) and [`invalidate`](Self::invalidate) queue work requests, and
/// [`post`](Self::post) posts them all. A send queue runs in order, so the SEND that carries an
/// rkey can be posted right behind, without waiting for the bind.
pub struct WindowPool {
    // Windows go before the MR and the queue pair that they are bound to.
    /// Sorted by the part of the rkey that names the window.
    slots: Vec<Slot>,
    /// First in, first out, so that a key comes round again as late as possible.
    free: VecDeque<usize>,
    requests: Vec<ibv_send_wr>,
    /// The slot of each request.
    request_slots: Vec<usize>,
    /// How many requests of this batch were posted before those in `requests`.
    posted: usize,
    /// How many requests the send queue holds.
    depth: usize,
    /// The key of the request that the latest post gave up.
    rejected: Option<u32>,
    mr: Arc<Mr>,
    qp: Qp,
}

// SAFETY: The pool owns what its pointers lead to, and libibverbs objects are not tied to a thread.
unsafe impl Send for WindowPool {}

fn send_queue_depth(qp: &Qp) -> Result<usize, Errno> {
    // SAFETY: The structs hold only integers and raw pointers.
    let (mut now, mut made): (ibv_qp_attr, ibv_qp_init_attr) = unsafe { std::mem::zeroed() };
    let mask = ibv_qp_attr_mask::IBV_QP_CAP.0 as i32;
    // SAFETY: The queue pair is valid, and both outputs are writable.
    match unsafe { rdma_sys::ibv_query_qp(qp.as_raw(), &mut now, mask, &mut made) } {
        0 => Ok(made.cap.max_send_wr as usize),
        status => Err(Errno::from_raw(status.abs())),
    }
}

impl WindowPool {
    /// The `wr_id` of the completions by which a batch that is longer than the send queue drains.
    pub const DRAIN_ID: u64 = u64::MAX;

    /// Allocates `count` windows. `mr` needs [`Access::MW_BIND`].
    pub fn new(qp: impl Into<Qp>, mr: Arc<Mr>, count: usize) -> Result<Self> {
        let operation = || {
            format!(
                "allocate {count} memory windows on {}",
                mr.pd().device_name()
            )
        };
        if !mr.access().contains(Access::MW_BIND) {
            let text = "the MR was registered without window-bind access";
            return Err(Failure::new(libc::EACCES, text).during(operation()));
        }
        let qp = qp.into();
        let depth = send_queue_depth(&qp).during(operation)?;
        let allocate = |_| {
            // SAFETY: The MR keeps its protection domain valid.
            let mw =
                unsafe { rdma_sys::ibv_alloc_mw(mr.pd().as_raw(), ibv_mw_type::IBV_MW_TYPE_2) };
            let mw = NonNull::new(mw).ok_or_else(Errno::last)?;
            // SAFETY: The window has just been allocated.
            let rkey = unsafe { mw.as_ref() }.rkey;
            Ok(Slot {
                mw,
                rkey,
                phase: Phase::Free,
            })
        };
        let mut slots = (0..count)
            .map(allocate)
            .collect::<Result<Vec<_>, Errno>>()
            .during(operation)?;
        slots.sort_by_key(|slot| slot.rkey);
        Ok(Self {
            slots,
            free: (0..count).collect(),
            requests: Vec::new(),
            request_slots: Vec::new(),
            posted: 0,
            depth,
            rejected: None,
            mr,
            qp,
        })
    }

    /// The number of windows that can be bound now.
    pub fn available(&self) -> usize {
        self.free.len()
    }

    /// Queues a bind of `length` bytes from `offset` of the MR, with remote `access`.
    ///
    /// Fails with `EAGAIN` if every window is in use.
    pub fn bind(&mut self, offset: usize, length: usize, access: Access) -> Result<Window> {
        let index = self.take_slot(offset, length, access).during(|| {
            format!(
                "bind a window of {} at offset {offset:#x}",
                Bytes(length as u64)
            )
        })?;
        let slot = &mut self.slots[index];
        slot.rkey =
            (slot.rkey >> TAG_BITS << TAG_BITS) | u32::from((slot.rkey as u8).wrapping_add(1));
        slot.phase = Phase::BindQueued;
        let window = Window {
            rkey: slot.rkey,
            address: self.mr.address() + offset as u64,
            length,
        };
        let bind = bind_mw_t {
            mw: slot.mw.as_ptr(),
            rkey: window.rkey,
            bind_info: ibv_mw_bind_info {
                mr: self.mr.as_raw(),
                addr: window.address,
                length: length as u64,
                mw_access_flags: access.bits(),
            },
        };
        self.queue(index, ibv_wr_opcode::IBV_WR_BIND_MW)
            .bind_mw_tso_union
            .bind_mw = bind;
        Ok(window)
    }

    /// A bind that the NIC refuses breaks the connection, so its mistakes are caught here.
    fn take_slot(
        &mut self,
        offset: usize,
        length: usize,
        access: Access,
    ) -> Result<usize, Failure> {
        let remote = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        check_within(offset as u64, length as u64, self.mr.length() as u64)?;
        if length == 0 {
            return Err(Failure::refused(Cause::ZeroLength, 0, 0));
        }
        if !remote.contains(access) {
            return Err(Failure::new(
                libc::EINVAL,
                "a window has only remote read, write and atomic access",
            ));
        }
        if access.writes_remotely() && !self.mr.access().contains(Access::LOCAL_WRITE) {
            return Err(Failure::new(
                libc::EACCES,
                "the MR was registered without local write access",
            ));
        }
        self.free.pop_front().ok_or_else(|| {
            let text = format!(
                "all {} windows are in use; invalidate one and post",
                self.slots.len()
            );
            Failure::new(libc::EAGAIN, text)
        })
    }

    /// Queues the invalidation of a window. The peer has lost it when that request completes.
    pub fn invalidate(&mut self, rkey: u32) -> Result<()> {
        let index = self
            .find(rkey, &[Phase::BindQueued, Phase::Bound])
            .during(|| format!("invalidate the window with rkey {rkey:#x}"))?;
        self.slots[index].phase = Phase::InvalidateQueued;
        let request = self.queue(index, ibv_wr_opcode::IBV_WR_LOCAL_INV);
        request.imm_data_invalidated_rkey_union.invalidated_rkey = rkey;
        Ok(())
    }

    /// Takes back a window that the peer's SEND-with-invalidate has ended. `rkey` is the
    /// `invalidated_rkey` of the receive completion.
    pub fn release(&mut self, rkey: u32) -> Result<()> {
        let index = self
            .find(rkey, &[Phase::Bound])
            .during(|| format!("release the window with rkey {rkey:#x}"))?;
        self.slots[index].phase = Phase::Free;
        self.free.push_back(index);
        Ok(())
    }

    fn find(&self, rkey: u32, phases: &[Phase]) -> Result<usize, Failure> {
        let index = self
            .slots
            .binary_search_by_key(&(rkey >> TAG_BITS), |slot| slot.rkey >> TAG_BITS);
        index
            .ok()
            .filter(|&index| {
                self.slots[index].rkey == rkey && phases.contains(&self.slots[index].phase)
            })
            .ok_or_else(|| {
                Failure::new(
                    libc::ENOENT,
                    "no window of this pool is bound with that key",
                )
            })
    }

    fn queue(&mut self, slot: usize, opcode: ibv_wr_opcode::Type) -> &mut ibv_send_wr {
        let index = self.requests.len();
        if index == 0 {
            self.posted = 0;
        }
        // SAFETY: The struct holds only integers and raw pointers.
        let blank = unsafe { std::mem::zeroed() };
        self.requests.push(ibv_send_wr { opcode, ..blank });
        self.request_slots.push(slot);
        &mut self.requests[index]
    }

    /// Posts what is queued, with one doorbell. With `signal`, the last request completes with that
    /// `wr_id`; with nothing queued, nothing does.
    ///
    /// A send queue frees its slots only as signalled requests complete. If it is full this fails
    /// with `ENOMEM`, and the requests that did not fit stay queued for the next call. So that a
    /// batch which is longer than the whole queue gets through, some of its requests complete with
    /// [`Self::DRAIN_ID`]. Poll those completions, and otherwise ignore them.
    ///
    /// A request that the provider refuses for another reason is given up, and [`Self::rejected`]
    /// names it. The requests behind it stay queued.
    pub fn post(&mut self, signal: Option<u64>) -> Result<()> {
        // SAFETY: There is no request of the caller's.
        unsafe { self.post_send(signal, ptr::null_mut(), &mut ptr::null_mut()) }
    }

    /// The key of the request that the latest post gave up, if it gave one up.
    ///
    /// If that was a bind, as mlx5 refuses one of over 2 GiB, the window is free again and the key
    /// must not be sent to the peer. If it was an invalidation, the window is still bound.
    pub fn rejected(&self) -> Option<u32> {
        self.rejected
    }

    /// Like [`Self::post`], but with the caller's own requests behind, on the same doorbell.
    ///
    /// `bad_wr` is set to the first request of `next` that was not posted, which is where a retry
    /// starts, or to null if all were.
    ///
    /// # Safety
    ///
    /// `next` must be null, or a list that would be sound to give to `ibv_post_send`.
    pub unsafe fn post_send(
        &mut self,
        signal: Option<u64>,
        next: *mut ibv_send_wr,
        bad_wr: &mut *mut ibv_send_wr,
    ) -> Result<()> {
        (*bad_wr, self.rejected) = (ptr::null_mut(), None);
        let (count, first) = (self.requests.len(), self.requests.as_mut_ptr());
        for index in 0..count {
            let is_last = index + 1 == count;
            let signal = signal.filter(|_| is_last).or(self.drain_signal(index));
            // SAFETY: `index` is in bounds, and nothing else refers to the request.
            let request = unsafe { &mut *first.add(index) };
            request.next = if is_last {
                next
            } else {
                first.wrapping_add(index + 1)
            };
            request.wr_id = signal.unwrap_or(0);
            request.send_flags = signal.map_or(0, |_| ibv_send_flags::IBV_SEND_SIGNALED.0);
        }
        let head = if count == 0 { next } else { first };
        if head.is_null() {
            return Ok(());
        }
        let mut refused = ptr::null_mut();
        // SAFETY: Our requests name only windows and an MR that we hold; the caller answers for `next`.
        let status = unsafe { rdma_sys::ibv_post_send(self.qp.as_raw(), head, &mut refused) };
        if status == 0 {
            self.mark_posted(count);
            return Ok(());
        }
        // A provider that names no request has queued them all, and failed to ring its doorbell.
        let ours = (0..count).find(|&index| first.wrapping_add(index) == refused);
        *bad_wr = if ours.is_some() { next } else { refused };
        let posted = ours.unwrap_or(count);
        self.mark_posted(posted);
        // Providers differ in the sign.
        let errno = Errno::from_raw(status.abs());
        let failure = if matches!(errno, Errno::ENOMEM | Errno::ENOSPC) {
            Failure::new(
                libc::ENOMEM,
                "the send queue is full; poll for completions, then post again",
            )
        } else if ours.is_some() {
            self.reject_first(errno)
        } else {
            errno.into()
        };
        Err(failure.during(match ours {
            Some(_) => format!("post more than {posted} of {count} window requests"),
            None => format!("post the requests behind {count} window requests"),
        }))
    }

    /// The first request of a long batch frees the slots of whatever unsignalled work is ahead.
    /// After it, one half of the queue drains while the other is filled.
    fn drain_signal(&self, index: usize) -> Option<u64> {
        let is_long = self.posted + self.requests.len() > self.depth;
        let is_due = (self.posted + index) % (self.depth / 2).max(1) == 0;
        (is_long && is_due).then_some(Self::DRAIN_ID)
    }

    /// Gives up the first queued request, which would otherwise fail every later post.
    fn reject_first(&mut self, errno: Errno) -> Failure {
        let (request, index) = (self.requests.remove(0), self.request_slots.remove(0));
        let slot = &mut self.slots[index];
        let rkey = *self.rejected.insert(slot.rkey);
        let outcome = if request.opcode == ibv_wr_opcode::IBV_WR_LOCAL_INV {
            slot.phase = Phase::Bound;
            format!("the invalidation of rkey {rkey:#x}, whose window is still bound")
        } else {
            // An invalidation of a window that was never bound would break the connection.
            if let Some(at) = self.request_slots.iter().position(|&other| other == index) {
                self.requests.remove(at);
                self.request_slots.remove(at);
            }
            slot.phase = Phase::Free;
            self.free.push_back(index);
            format!("the bind of rkey {rkey:#x} and it was given up; mlx5 binds at most 2 GiB")
        };
        let Failure { errno, text, .. } = errno.into();
        Failure::new(errno, format!("{text}: the NIC refused {outcome}"))
    }

    fn mark_posted(&mut self, count: usize) {
        self.posted += count;
        for (request, index) in self
            .requests
            .drain(..count)
            .zip(self.request_slots.drain(..count))
        {
            let slot = &mut self.slots[index];
            if request.opcode == ibv_wr_opcode::IBV_WR_LOCAL_INV {
                slot.phase = Phase::Free;
                self.free.push_back(index);
                continue;
            }
            // SAFETY: The window is ours. Providers read its old key here when a bind is posted,
            // and leave it to the caller to store the new one.
            unsafe { slot.mw.as_mut() }.rkey = slot.rkey;
            if slot.phase == Phase::BindQueued {
                slot.phase = Phase::Bound;
            }
        }
    }
}
