// SPDX-License-Identifier: MIT OR Apache-2.0

//! Completion queues.

use crate::{Device, Error, Result, Status, error::check, owned::Owned};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use rdma_sys::{ibv_comp_channel, ibv_cq, ibv_wc, ibv_wc_flags};
use std::{
    mem,
    os::fd::BorrowedFd,
    ptr,
    time::{Duration, Instant},
};

/// The end of one work request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// The id that it was posted with.
    pub id: u64,
    /// How it ended. The fields below mean something only on success.
    pub status: Status,
    /// The bytes received.
    pub length: u32,
    /// The rkey that a received SEND invalidated.
    pub invalidated_key: Option<u32>,
}

impl Completion {
    /// Turns a bad status into [`Error::Failed`].
    pub fn ok(self) -> Result<Self> {
        match self.status {
            Status::SUCCESS => Ok(self),
            status => Err(Error::Failed(status)),
        }
    }

    fn from_raw(raw: &ibv_wc) -> Self {
        let invalidated = raw.wc_flags & ibv_wc_flags::IBV_WC_WITH_INV.0 != 0;
        // SAFETY: both fields of the union are 32 plain bits.
        let key = unsafe { raw.imm_data_invalidated_rkey_union.invalidated_rkey };
        Self {
            id: raw.wr_id,
            status: Status(raw.status),
            length: raw.byte_len,
            invalidated_key: invalidated.then_some(key),
        }
    }
}

/// A completion queue that can be slept on.
pub struct CompletionQueue {
    // In the order of destruction.
    queue: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    _device: Device,
}

impl CompletionQueue {
    pub(crate) fn new(device: &Device, entries: u32) -> Result<Self> {
        let (context, entries) = (device.as_raw(), entries.try_into().unwrap_or(i32::MAX));
        // SAFETY: the context is live, and the new channel is ours.
        let channel = unsafe {
            let channel = rdma_sys::ibv_create_comp_channel(context);
            let destroy = rdma_sys::ibv_destroy_comp_channel;
            Owned::new("ibv_create_comp_channel", channel, destroy)
        }?;
        // SAFETY: the context and the channel are live, and the new queue is ours.
        let queue = unsafe {
            let queue =
                rdma_sys::ibv_create_cq(context, entries, ptr::null_mut(), channel.as_ptr(), 0);
            Owned::new("ibv_create_cq", queue, rdma_sys::ibv_destroy_cq)
        }?;
        let this = Self {
            queue,
            channel,
            _device: device.clone(),
        };
        fcntl(this.events(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .map_err(|_| Error::last("fcntl"))?;
        Ok(this)
    }

    /// The next completion, if there is one.
    pub fn poll(&self) -> Result<Option<Completion>> {
        // SAFETY: the struct holds only integers.
        let mut raw: ibv_wc = unsafe { mem::zeroed() };
        // SAFETY: the queue is live, and `raw` has room for one entry.
        match unsafe { rdma_sys::ibv_poll_cq(self.as_raw(), 1, &mut raw) } {
            0 => Ok(None),
            1 => Ok(Some(Completion::from_raw(&raw))),
            _ => Err(Error::last("ibv_poll_cq")),
        }
    }

    /// Sleeps until the next completion, whatever its status. One thread should wait at a time.
    pub fn wait(&self, limit: Duration) -> Result<Completion> {
        let start = Instant::now();
        let mut armed = false;
        loop {
            if let Some(completion) = self.poll()? {
                return Ok(completion);
            }
            if armed {
                let left = limit.checked_sub(start.elapsed());
                self.sleep(left.ok_or(Error::TimedOut(limit))?)?;
            } else {
                // A completion that came before this raises no event, so poll once more.
                // SAFETY: the queue is live.
                let code = unsafe { rdma_sys::ibv_req_notify_cq(self.as_raw(), 0) };
                check("ibv_req_notify_cq", code)?;
            }
            armed = !armed;
        }
    }

    /// The verbs object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut ibv_cq {
        self.queue.as_ptr()
    }

    fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.channel.as_ptr()).fd) }
    }

    fn sleep(&self, limit: Duration) -> Result<()> {
        let limit = PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(self.events(), PollFlags::POLLIN)], limit) {
            Ok(0) | Err(Errno::EINTR) => return Ok(()),
            Ok(_) => {}
            Err(_) => return Err(Error::last("poll")),
        }
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live and both outputs are writable.
        match unsafe { rdma_sys::ibv_get_cq_event(self.channel.as_ptr(), &mut queue, &mut context) }
        {
            // SAFETY: the event is for our queue, the only one on the channel.
            0 => unsafe { rdma_sys::ibv_ack_cq_events(queue, 1) },
            _ if Errno::last() == Errno::EAGAIN => {}
            _ => return Err(Error::last("ibv_get_cq_event")),
        }
        Ok(())
    }
}
