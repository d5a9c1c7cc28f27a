// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guest's NIC in loopback: the test is both the application and its peer.

use super::{KIB, Memory, Mmap, PATIENCE, assert_bytes, latest_refusal, pattern};
use super::{on_connectx, on_dmabuf_route, read_text, run, wait_until};
use nix::libc::{EEXIST, EFAULT};
use peermem::sys::PEERMEM_MISSING_KERNEL;
use peermem::{Cause, Control, Refusal, Route, Source, State};
use peermem_harness::{Kernel, Series, kernel, nic, series};
use peermem_verbs::{
    Access, Buffer, Device, Local, Loopback, MemoryRegion, Port, ProtectionDomain, Remote, Request,
    Result, Status,
};
use std::cell::Cell;

/// Checks that a request completed with the error `status`.
#[track_caller]
pub fn assert_status<T>(result: Result<T>, status: Status) {
    match result {
        Ok(_) => panic!("the request succeeded; expected: {status}"),
        Err(error) => assert_eq!(error.status(), Some(status), "{error}"),
    }
}

/// The route that the library picks in this guest.
pub fn best_route() -> Route {
    match on_dmabuf_route() {
        true => Route::DmaBuf,
        false => Route::Peer,
    }
}

/// How `ibv_reg_mr` fails on a live region's mapping if no peer client takes it. An older kernel
/// cannot pin it for another reason, which only our RDMA core hides.
pub fn region_errno() -> i32 {
    match kernel() == Kernel::Stock && series() < Series::Linux7_3 {
        true => EEXIST,
        false => EFAULT,
    }
}

/// The same for any range, by its first byte.
fn errno_at(start: *const u8) -> anyhow::Result<i32> {
    if region_errno() == EFAULT {
        return Ok(EFAULT);
    }
    let control = Control::open()?;
    let id = control.query(start, 1)?.id;
    let is_live_region = control.regions()?.iter().any(|it| {
        (Some(it.id), it.state) == (id, State::Live)
            && matches!(it.source, Source::Bar | Source::Cma | Source::Host)
    });
    Ok(if is_live_region { EEXIST } else { EFAULT })
}

/// Takes rxe0 away from whoever has it open.
pub fn delete_link() -> anyhow::Result<()> {
    run(&["rdma", "link", "delete", "rxe0"]).map(drop)
}

/// Brings rxe0 back, and returns when it can be used.
pub fn add_link() -> anyhow::Result<()> {
    run(&[
        "rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "eth0",
    ])?;
    wait_until("the port is up", || {
        let gid = read_text("/sys/class/infiniband/rxe0/ports/1/gids/1");
        Ok(gid?.ends_with("0a00:0001"))
    })
}

/// Open it after any fork or change of credentials: rxe's doorbell checks them.
pub struct Nic {
    /// Made on demand, because a failed request stops a pair for good.
    pair: Cell<Option<Loopback>>,
    scratch: Cell<Option<Buffer>>,
    pub domain: ProtectionDomain,
    pub port: Port,
}

impl Nic {
    pub fn open() -> Result<Self> {
        Self::open_named(nic().device_name())
    }

    pub fn open_named(name: &str) -> Result<Self> {
        let device = Device::open(name)?;
        Ok(Self {
            pair: Cell::new(None),
            scratch: Cell::new(None),
            domain: ProtectionDomain::new(&device)?,
            port: device.port(None, None)?,
        })
    }

    /// The same protection domain, for another thread.
    pub fn sibling(&self) -> Self {
        Self {
            pair: Cell::new(None),
            scratch: Cell::new(None),
            domain: self.domain.clone(),
            port: self.port,
        }
    }

    /// Plain `ibv_reg_mr` of the whole mapping.
    pub fn register(&self, map: &Mmap, access: Access) -> Result<MemoryRegion> {
        self.register_range(map, 0, map.length(), access)
    }

    pub fn register_range(
        &self,
        map: &Mmap,
        offset: usize,
        length: usize,
        access: Access,
    ) -> Result<MemoryRegion> {
        let start = map.as_ptr().wrapping_add(offset);
        // SAFETY: no reference points into an `Mmap` or past it, and its addresses are never reused.
        unsafe { MemoryRegion::register(&self.domain, start, length, access) }
    }

    /// Checks that registration fails as pinning does, and returns the cause that the module gives.
    #[track_caller]
    pub fn refusal(&self, map: &Mmap, access: Access) -> anyhow::Result<Refusal> {
        self.refusal_of_range(map, 0, map.length(), access)
    }

    #[track_caller]
    pub fn refusal_of_range(
        &self,
        map: &Mmap,
        offset: usize,
        length: usize,
        access: Access,
    ) -> anyhow::Result<Refusal> {
        let before = Control::open()?.module()?.total_refusals;
        let error = self.register_range(map, offset, length, access).err();
        let expected = errno_at(map.as_ptr().wrapping_add(offset))?;
        assert_eq!(error.expect("it was registered").errno(), Some(expected));
        if on_dmabuf_route() {
            let error = map.export(offset, length).expect_err("it was exported");
            return error.refusal().ok_or_else(|| error.into());
        }
        let after = Control::open()?.module()?.total_refusals;
        assert_eq!(after, before + 1, "the log gains one refusal");
        latest_refusal()
    }

    /// For memory of a kind that [has no route](super::Kind::has_no_route).
    #[track_caller]
    pub fn assert_has_no_route(&self, memory: &Memory) -> anyhow::Result<()> {
        let refusal = self.refusal(&memory.map, Access::READ_WRITE)?;
        assert_eq!(
            (refusal.cause, refusal.asked),
            (Cause::Adopted, PEERMEM_MISSING_KERNEL.into())
        );
        Ok(())
    }

    /// The peer WRITEs `bytes`.
    pub fn write(&self, to: Remote, bytes: &[u8]) -> Result<()> {
        self.transfer(bytes, |pair, from| {
            pair.initiator.run(Request::Write { from, to }, PATIENCE)
        })
        .map(drop)
    }

    /// The peer READs `length` bytes.
    pub fn read(&self, from: Remote, length: usize) -> Result<Vec<u8>> {
        self.transfer(&vec![0; length], |pair, to| {
            pair.initiator.run(Request::Read { from, to }, PATIENCE)
        })
    }

    /// SENDs `from`, and returns what the peer received.
    pub fn send(&self, from: Local) -> Result<Vec<u8>> {
        self.transfer(&vec![0; from.length as usize], |pair, into| {
            exchange(pair, from, into)
        })
    }

    /// Receives `bytes` from the peer. An error is the one that the peer saw.
    pub fn receive(&self, into: Local, bytes: &[u8]) -> Result<()> {
        self.transfer(bytes, |pair, from| exchange(pair, from, into))
            .map(drop)
    }

    /// Returns the old value.
    pub fn fetch_add(&self, at: Remote, add: u64) -> Result<u64> {
        self.atomic(|old| Request::FetchAdd { at, add, old })
    }

    /// Returns the old value.
    pub fn compare_swap(&self, at: Remote, expect: u64, swap: u64) -> Result<u64> {
        self.atomic(|old| Request::CompareSwap {
            at,
            expect,
            swap,
            old,
        })
    }

    /// Runs a request between two MRs of the test's own.
    pub fn run(&self, request: Request) -> Result<()> {
        self.transfer(&[], |pair, _| pair.initiator.run(request, PATIENCE))
            .map(drop)
    }

    /// Checks that `start` names all of `memory`, by a WRITE and a READ of other bytes.
    #[track_caller]
    pub fn assert_reaches(&self, start: Remote, memory: &Memory) -> anyhow::Result<()> {
        let written = pattern(fastrand::u64(..), memory.map.length());
        self.write(start, &written)?;
        assert_bytes(&memory.contents()?, &written);
        let filled = memory.fill(fastrand::u64(..))?;
        assert_bytes(&self.read(start, filled.len())?, &filled);
        Ok(())
    }

    /// Checks that the peer can neither WRITE nor READ at `place`.
    #[track_caller]
    pub fn assert_dead(&self, place: Remote) {
        assert_status(self.write(place, &[0xdd]), Status::REMOTE_ACCESS);
        assert_status(self.read(place, 1), Status::REMOTE_ACCESS);
    }

    /// Checks that the key of `from` does not allow a SEND. rxe reports that as a flush, for
    /// ordinary memory too, where a NIC gives a local protection error.
    #[track_caller]
    pub fn assert_cannot_send(&self, from: Local) {
        let status = match on_connectx() {
            true => Status::LOCAL_PROTECTION,
            false => Status::FLUSHED,
        };
        assert_status(self.send(from), status);
    }

    fn atomic(&self, request: impl FnOnce(Local) -> Request) -> Result<u64> {
        let old = self.transfer(&[0; 8], |pair, old| {
            pair.initiator.run(request(old), PATIENCE)
        })?;
        Ok(u64::from_ne_bytes(old.try_into().expect("8 bytes")))
    }

    /// Runs `work` on a working pair, with `bytes` in the peer's memory. Returns what is there after.
    fn transfer<T>(
        &self,
        bytes: &[u8],
        work: impl FnOnce(&Loopback, Local) -> Result<T>,
    ) -> Result<Vec<u8>> {
        let scratch = match self.scratch.take() {
            Some(scratch) if scratch.len() >= bytes.len() => scratch,
            _ => Buffer::new(&self.domain, bytes.len().max(64 * KIB))?,
        };
        let pair = match self.pair.take() {
            Some(pair) => pair,
            None => Loopback::new(&self.domain, &self.port, 4)?,
        };
        scratch.write(0, bytes);
        let result = work(&pair, scratch.local(0, bytes.len()));
        let result = result.map(|_| scratch.read(0, bytes.len()));
        self.pair.set(result.is_ok().then_some(pair));
        self.scratch.set(Some(scratch));
        result
    }
}

fn exchange(pair: &Loopback, from: Local, into: Local) -> Result<()> {
    pair.target.post_receive(0, into)?;
    pair.initiator.run(Request::Send { from }, PATIENCE)?;
    let received = pair.target.receives().wait(PATIENCE)?.ok()?;
    assert_eq!(received.length, from.length);
    Ok(())
}

/// How a peer names the first byte of one of the library's MRs.
pub fn remote(mr: &peermem::Mr) -> Remote {
    Remote {
        address: mr.address(),
        key: mr.rkey(),
    }
}

/// For a test, which has no use for the MR after a failure.
pub trait Deregister {
    fn deregister(self) -> peermem::Result<()>;
}

impl Deregister for peermem::Mr {
    fn deregister(self) -> peermem::Result<()> {
        self.try_deregister().map_err(|(_, error)| error)
    }
}
