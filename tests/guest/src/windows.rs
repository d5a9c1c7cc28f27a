// SPDX-License-Identifier: MIT OR Apache-2.0

//! The pool of memory windows.

use crate::support::*;
use anyhow::Result;
use peermem::{Access, Window, WindowPool};
use peermem_harness::guest_test;
use peermem_verbs::{Buffer, Loopback, Remote, Request, Status};
use rdma_sys::{ibv_qp, ibv_send_flags, ibv_send_wr, ibv_wr_opcode};
use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

const DEPTH: u32 = 32;

struct Served {
    pool: WindowPool,
    pair: Loopback,
    scratch: Buffer,
    memory: Memory,
}

impl Served {
    fn new(kind: Kind, windows: usize) -> Result<Self> {
        let (nic, memory) = (Nic::open()?, Memory::new(kind, 4 * PAGE)?);
        let pair = Loopback::new(&nic.domain, &nic.port, DEPTH)?;
        let mr = memory
            .region()
            .map()?
            .register(&nic.domain, Access::LOCAL_WRITE | Access::MW_BIND)?;
        let pool = WindowPool::new(&pair.target, Arc::new(mr), windows)?;
        Ok(Self {
            pool,
            pair,
            scratch: Buffer::new(&nic.domain, PAGE)?,
            memory,
        })
    }

    fn post_and_wait(&mut self) -> Result<()> {
        self.pool.post(Some(7))?;
        assert_eq!(self.pair.target.sends().wait(PATIENCE)?.ok()?.id, 7);
        Ok(())
    }

    fn write(&self, window: Window, bytes: &[u8]) -> peermem_verbs::Result<()> {
        self.scratch.write(0, bytes);
        let to = Remote {
            address: window.address,
            key: window.rkey,
        };
        let write = Request::Write {
            from: self.scratch.local(0, bytes.len()),
            to,
        };
        self.pair.initiator.run(write, PATIENCE).map(drop)
    }
}

#[track_caller]
fn assert_errno<T: std::fmt::Debug>(result: peermem::Result<T>, errno: i32) {
    assert_eq!(result.unwrap_err().errno(), errno);
}

for_kinds!(key_sent_behind_the_bind_works_until_the_peer_ends_it: Bar, Host; nics = [Rxe, ConnectX]);
fn key_sent_behind_the_bind_works_until_the_peer_ends_it(kind: Kind) -> Result<()> {
    let mut served = Served::new(kind, 1)?;
    let (server, client) = (served.pair.target.clone(), served.pair.initiator.clone());
    let mut expected = served.memory.fill(1)?;
    let (outbox, inbox) = (served.scratch.local(0, 4), served.scratch.local(4, 4));
    client.post_receive(0, inbox)?;
    server.post_receive(0, inbox)?;

    let window = served.pool.bind(PAGE - 3, 100, Access::REMOTE_WRITE)?;
    served.scratch.write(0, &window.rkey.to_ne_bytes());
    served.pool.post(None)?;
    server.post(0, Request::Send { from: outbox })?;
    client.receives().wait(PATIENCE)?.ok()?;
    assert_eq!(served.scratch.read(4, 4), window.rkey.to_ne_bytes());
    let bytes = pattern(2, 100);
    served.write(window, &bytes)?;
    expected[PAGE - 3..][..100].copy_from_slice(&bytes);

    client.run(
        Request::SendWithInvalidate {
            from: outbox,
            key: window.rkey,
        },
        PATIENCE,
    )?;
    assert_eq!(
        server.receives().wait(PATIENCE)?.ok()?.invalidated_key,
        Some(window.rkey)
    );
    served.pool.release(window.rkey)?;
    assert_errno(served.pool.invalidate(window.rkey), libc::ENOENT);
    assert_eq!(served.pool.available(), 1);
    assert_status(served.write(window, &[0; 100]), Status::REMOTE_ACCESS);
    assert_bytes(&served.memory.contents()?, &expected);
    Ok(())
}

/// The rounds take each window's key past the point where it wraps.
#[guest_test(nics = [Rxe, ConnectX])]
fn batches_reuse_windows_under_new_keys() -> Result<()> {
    let mut served = Served::new(Kind::Bar, 16)?;
    let bind_all = |pool: &mut WindowPool| {
        (0..16)
            .map(|slot| pool.bind(slot * 64, 64, Access::REMOTE_WRITE))
            .collect::<Result<Vec<_>, _>>()
    };
    let mut old = Vec::new();
    for _ in 0..260 {
        old = bind_all(&mut served.pool)?;
        old.iter()
            .try_for_each(|window| served.pool.invalidate(window.rkey))?;
        served.post_and_wait()?;
    }
    let new = bind_all(&mut served.pool)?;
    served.post_and_wait()?;
    let bytes = pattern(fastrand::u64(..), 16 * 64);
    new.iter()
        .zip(bytes.chunks(64))
        .try_for_each(|(&window, bytes)| served.write(window, bytes))?;
    assert_status(served.write(old[0], &[0; 64]), Status::REMOTE_ACCESS);
    assert_bytes(&served.memory.read(0, bytes.len())?, &bytes);
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX])]
fn locally_invalidated_window_takes_no_write() -> Result<()> {
    let mut served = Served::new(Kind::Host, 2)?;
    let window = served.pool.bind(0, 4, Access::REMOTE_WRITE)?;
    served.post_and_wait()?;
    served.write(window, b"good")?;
    served.pool.invalidate(window.rkey)?;
    served.post_and_wait()?;
    assert_status(served.write(window, b"late"), Status::REMOTE_ACCESS);
    assert_eq!(served.memory.read(0, 4)?, b"good");
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX])]
fn mistakes_and_a_full_queue_leave_the_connection_working() -> Result<()> {
    const WINDOWS: usize = 3 * DEPTH as usize;
    let mut served = Served::new(Kind::Host, WINDOWS)?;
    let pool = &mut served.pool;
    assert_errno(pool.bind(4 * PAGE, 1, Access::REMOTE_READ), libc::ERANGE);
    assert_errno(pool.bind(0, 0, Access::REMOTE_READ), libc::EINVAL);
    assert_errno(pool.bind(0, 1, Access::READ_WRITE), libc::EINVAL);
    assert_errno(pool.release(0x1234), libc::ENOENT);
    let windows = (0..WINDOWS).map(|slot| pool.bind(slot, 1, Access::REMOTE_WRITE));
    let windows = windows.collect::<Result<Vec<_>, _>>()?;
    assert_errno(pool.bind(0, 1, Access::REMOTE_READ), libc::EAGAIN);

    let next_id = || anyhow::Ok(served.pair.target.sends().wait(PATIENCE)?.ok()?.id);
    let mut posted = pool.post(Some(0));
    assert!(posted.is_err(), "the batch fitted");
    while posted.is_err() {
        assert_errno(posted, libc::ENOMEM);
        assert_eq!(next_id()?, WindowPool::DRAIN_ID);
        posted = pool.post(Some(0));
    }
    while next_id()? == WindowPool::DRAIN_ID {}
    for (slot, &window) in windows.iter().enumerate() {
        served.write(window, &[slot as u8 + 1])?;
    }
    assert_bytes(
        &served.memory.read(0, WINDOWS)?,
        &Vec::from_iter(1..=WINDOWS as u8),
    );
    Ok(())
}

/// The list is longer than the send queue, so the first post takes only a part of it.
#[guest_test(nics = [Rxe, ConnectX])]
fn retry_from_bad_wr_posts_each_request_once() -> Result<()> {
    const COUNT: usize = 3 * DEPTH as usize;
    let mut served = Served::new(Kind::Host, 1)?;
    let empty_write = |wr_id| ibv_send_wr {
        wr_id,
        opcode: ibv_wr_opcode::IBV_WR_RDMA_WRITE,
        send_flags: ibv_send_flags::IBV_SEND_SIGNALED.0,
        // SAFETY: The struct holds only integers and raw pointers.
        ..unsafe { std::mem::zeroed() }
    };
    let mut list: Vec<_> = (0..COUNT as u64).map(empty_write).collect();
    let first = list.as_mut_ptr();
    for index in 1..COUNT {
        // SAFETY: Both requests are in the list.
        unsafe { (*first.add(index - 1)).next = first.add(index) };
    }
    let window = served.pool.bind(0, 4, Access::REMOTE_WRITE)?;

    // The completion queue is no deeper than the send queue, so it is drained between posts.
    let (mut next, mut done, mut posts) = (first, 0, 0);
    while !next.is_null() {
        // SAFETY: `next` is the rest of a list whose requests name no memory.
        let result = unsafe { served.pool.post_send(None, next, &mut next) };
        assert_eq!(
            result.err().map(|error| error.errno()),
            (!next.is_null()).then_some(libc::ENOMEM)
        );
        let posted = (0..COUNT).position(|index| first.wrapping_add(index) == next);
        for id in done..posted.unwrap_or(COUNT) {
            assert_eq!(
                served.pair.target.sends().wait(PATIENCE)?.ok()?.id,
                id as u64
            );
        }
        (done, posts) = (posted.unwrap_or(COUNT), posts + 1);
    }
    assert!(posts > 1 && served.pair.target.sends().poll()?.is_none());
    served.write(window, b"once")?;
    assert_eq!(served.memory.read(0, 4)?, b"once");
    Ok(())
}

type PostSend = unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int;
static PROVIDERS_POST_SEND: OnceLock<PostSend> = OnceLock::new();

/// Soft-RoCE refuses no bind when it is posted. This refuses one that is longer than a page, the
/// way that mlx5 refuses one of over 2 GiB, and passes the requests before it on.
unsafe extern "C" fn refuse_long_binds(
    qp: *mut ibv_qp,
    mut list: *mut ibv_send_wr,
    bad_wr: *mut *mut ibv_send_wr,
) -> c_int {
    let provider = PROVIDERS_POST_SEND.get().expect("it is set first");
    // SAFETY: The caller passes what `ibv_post_send` takes, and a bind has that part of the union.
    unsafe {
        while let Some(request) = list.as_ref() {
            let is_bind = request.opcode == ibv_wr_opcode::IBV_WR_BIND_MW;
            let status =
                if is_bind && request.bind_mw_tso_union.bind_mw.bind_info.length > PAGE as u64 {
                    libc::EOPNOTSUPP
                } else {
                    provider(
                        qp,
                        &mut ibv_send_wr {
                            next: std::ptr::null_mut(),
                            ..list.read()
                        },
                        bad_wr,
                    )
                };
            if status != 0 {
                *bad_wr = list;
                return status;
            }
            list = request.next;
        }
    }
    0
}

#[guest_test(nics = [Rxe, ConnectX])]
fn bind_that_the_provider_refuses_is_given_up() -> Result<()> {
    let mut served = Served::new(Kind::Host, 3)?;
    // SAFETY: The context is live, and no other thread uses it.
    let operations = unsafe { &mut (*(*served.pair.target.as_raw()).context).ops };
    PROVIDERS_POST_SEND.get_or_init(|| {
        operations
            .post_send
            .replace(refuse_long_binds)
            .expect("each provider has it")
    });

    let before = served.pool.bind(0, 4, Access::REMOTE_WRITE)?;
    let long = served.pool.bind(0, 2 * PAGE, Access::REMOTE_WRITE)?;
    served.pool.invalidate(long.rkey)?;
    let behind = served.pool.bind(4, 4, Access::REMOTE_WRITE)?;
    assert_errno(served.pool.post(Some(0)), libc::EOPNOTSUPP);
    assert_eq!(
        (served.pool.rejected(), served.pool.available()),
        (Some(long.rkey), 1)
    );

    let reused = served.pool.bind(8, 4, Access::REMOTE_WRITE)?;
    served.post_and_wait()?;
    assert_eq!(served.pool.rejected(), None);
    for (window, bytes) in [(before, b"one "), (behind, b"two "), (reused, b"more")] {
        served.write(window, bytes)?;
    }
    assert_status(served.write(long, b"late"), Status::REMOTE_ACCESS);
    assert_eq!(served.memory.read(0, 12)?, b"one two more");
    Ok(())
}

#[guest_test(nics = [ConnectX], dmabuf_route)]
fn dmabuf_route_says_that_it_has_none() -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, PAGE)?);
    let access = Access::LOCAL_WRITE | Access::MW_BIND;
    let error = (memory.region().map()?.register(&nic.domain, access)).unwrap_err();
    assert_eq!(error.errno(), libc::EINVAL);
    cli::assert_says(error, &["no memory windows on a dma-buf", "peer route"]);
    Ok(())
}
