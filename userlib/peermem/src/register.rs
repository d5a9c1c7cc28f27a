// SPDX-License-Identifier: MIT OR Apache-2.0

//! Picks a route to the NIC.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use crate::address_space::has_device_memory;
use crate::bounds::check_within;
use crate::diagnose::{Attempts, Subject};
use crate::error::{During, Failure};
use crate::kept_export::Purpose;
use crate::mmap::page_size;
use crate::{Access, AddressExport, Adopted, Bytes, Cause, Memory, Mr, Pd, Result, Route, abi};

/// What to register, and how. An [`Access`] alone asks for all of the memory by any route.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    access: Access,
    range: Option<(usize, usize)>,
    route: Option<Route>,
    pinned: bool,
}

impl Request {
    /// All of the memory, by the first route that works.
    pub fn new(access: Access) -> Self {
        Self {
            access,
            range: None,
            route: None,
            pinned: false,
        }
    }

    /// Only `length` bytes from `offset`, at any alignment.
    #[must_use]
    pub fn range(self, offset: usize, length: usize) -> Self {
        Self {
            range: Some((offset, length)),
            ..self
        }
    }

    /// Only by `route`.
    #[must_use]
    pub fn route(self, route: Route) -> Self {
        Self {
            route: Some(route),
            ..self
        }
    }

    /// On the dma-buf route, export as pinned, for a NIC that cannot be revoked. While the MR exists,
    /// a plain revoke of the region fails and a forced one cannot complete. [`register_pointer`] pins
    /// only after the NIC has refused a revocable export.
    #[must_use]
    pub fn pinned(self) -> Self {
        Self {
            pinned: true,
            ..self
        }
    }

    fn allows(self, route: Route) -> bool {
        self.route.is_none_or(|only| only == route)
    }
}

impl From<Access> for Request {
    fn from(access: Access) -> Self {
        Self::new(access)
    }
}

impl Memory {
    /// Registers the memory, or the part that a [`Request`] names.
    ///
    /// It tries the peer route and then dma-buf, and never copies. On either route the MR is
    /// addressed by this process's addresses. The MR of a region keeps the mapping in place until it
    /// is deregistered. Access flags that would hide the MR from a revoke, such as
    /// `IBV_ACCESS_ON_DEMAND`, fail with `EOPNOTSUPP`.
    pub fn register(&self, pd: impl Into<Pd>, request: impl Into<Request>) -> Result<Mr> {
        register(self, pd.into(), request.into())
    }
}

impl Adopted {
    /// Registers the range, or the part that a [`Request`] names. The dma-buf route needs the module
    /// parameter `iommu_revoke`, unless this is a sysfs or uio mapping of a BAR.
    pub fn register(&self, pd: impl Into<Pd>, request: impl Into<Request>) -> Result<Mr> {
        self.memory().register(pd, request)
    }
}

/// Catches what every NIC would refuse with a bare `EINVAL`.
fn check(start: u64, length: usize, access: Access) -> Result<(), Failure> {
    if length == 0 {
        Err(Failure::refused(Cause::ZeroLength, 0, 0))
    } else if start.checked_add(length as u64).is_none() {
        Err(Failure::refused(Cause::Overflow, length as u64, start))
    } else if access.writes_remotely() && !access.contains(Access::LOCAL_WRITE) {
        Err(Failure::new(
            libc::EINVAL,
            "remote write and atomic access need local write access too",
        ))
    } else {
        Ok(())
    }
}

fn register(memory: &Memory, pd: Pd, request: Request) -> Result<Mr> {
    let (offset, length) = request.range.unwrap_or((0, memory.length()));
    let (handle, access) = (memory.handle(), request.access);
    let operation = || {
        format!(
            "{} on {}",
            memory.describe("register", offset, length),
            pd.device_name()
        )
    };
    let start = memory
        .part(offset, length, access.writes())
        .during(operation)?;
    let address = start.addr() as u64;
    check(address, length, access).during(operation)?;
    access.check_revocable().during(operation)?;

    let mut attempts = Attempts::begin(&pd, Subject::Handle(handle.id()), address, length, access);
    let page = page_size();
    let in_page = address % page;
    let purpose = Purpose {
        first_page: memory.offset() + offset as u64 - in_page,
        length: (in_page + length as u64).next_multiple_of(page),
        instead_of_peer: request.allows(Route::Peer).then(|| pd.context_address()),
    };
    let import = |dmabuf: BorrowedFd<'_>| Mr::dmabuf(&pd, dmabuf, in_page, length, address, access);
    let kept = (request.allows(Route::DmaBuf) && !request.pinned).then(|| handle.kept_export());
    let mut mr = kept.and_then(|kept| kept.import(purpose, |dmabuf| import(dmabuf).ok()));
    if mr.is_none() && request.allows(Route::Peer) {
        // SAFETY: The range was a region's or a driver's just now, so Rust has no reference into
        // it. If an adopted range is replaced meanwhile, the MR is dropped before its keys get out.
        mr = attempts.note(Route::Peer, unsafe { Mr::peer(&pd, start, length, access) });
    }
    if mr.is_none() && request.allows(Route::DmaBuf) {
        let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        let flags = flag(request.pinned, abi::PEERMEM_EXPORT_PINNED)
            | flag(
                purpose.first_page + purpose.length > handle.length(),
                abi::PEERMEM_EXPORT_RING,
            );
        match handle.export_with(purpose.first_page, purpose.length, flags) {
            Ok(dmabuf) => {
                mr = attempts.note(Route::DmaBuf, import(dmabuf.as_fd()));
                if let Some(kept) = kept.filter(|_| mr.is_some()) {
                    kept.replace(purpose, dmabuf);
                }
            }
            Err(failure) => attempts.export_failed(failure),
        }
    }
    // A revoke explains any failure. After a success, the MR may be on whatever took the place of
    // an adopted range.
    handle.check_live().during(operation)?;
    let mr = mr.ok_or_else(|| attempts.explain(operation()))?;
    Ok(mr.keeping(memory.mmap()))
}

/// Registers any range of this process, as `ibv_reg_mr` does, but says why it failed. It tries the
/// peer route, where the range may mix regions, driver mappings and ordinary memory, and then the
/// dma-buf of [`export_address`](crate::export_address). Only a range of ordinary memory alone may use
/// `IBV_ACCESS_ON_DEMAND`.
///
/// # Safety
///
/// While the MR exists the NIC may read the range, and write it if the access allows. Whatever Rust
/// keeps there must tolerate that. While a receive is posted there the range must stay mapped,
/// because some providers copy small messages to its address with the CPU.
pub unsafe fn register_pointer(
    pd: impl Into<Pd>,
    start: *mut u8,
    length: usize,
    request: impl Into<Request>,
) -> Result<Mr> {
    let (pd, request) = (pd.into(), request.into());
    let (whole, (offset, length)) = (length, request.range.unwrap_or((0, length)));
    let start = start.wrapping_add(offset);
    let (address, access) = (start.addr() as u64, request.access);
    let operation = || {
        format!(
            "register {} at {start:p} on {}",
            Bytes(length as u64),
            pd.device_name()
        )
    };
    check_within(offset as u64, length as u64, whole as u64).during(operation)?;
    check(address, length, access).during(operation)?;
    check_pointer_access(address, length, access).during(operation)?;
    let mut attempts = Attempts::begin(&pd, Subject::Pointer, address, length, access);
    let mut mr = None;
    if request.allows(Route::Peer) {
        // SAFETY: The caller makes the same promise.
        mr = attempts.note(Route::Peer, unsafe { Mr::peer(&pd, start, length, access) });
    }
    if mr.is_none() && request.allows(Route::DmaBuf) {
        let importer = |AddressExport { dmabuf, offset, .. }: &_| {
            Mr::dmabuf(&pd, dmabuf.as_fd(), *offset, length, address, access)
        };
        match AddressExport::import(
            None,
            (address, length),
            access.writes(),
            request.pinned,
            importer,
        ) {
            Ok(import) => mr = attempts.note(Route::DmaBuf, import.outcome),
            Err(failure) => attempts.export_failed(failure),
        }
    }
    mr.ok_or_else(|| attempts.explain(operation()))
}

fn check_pointer_access(address: u64, length: usize, access: Access) -> Result<(), Failure> {
    // This asks for implicit on-demand paging. Such an MR is on no mapping in particular, and the
    // kernel never gives it a page of a region or a driver.
    let is_implicit = address == 0 && length == usize::MAX;
    match access.check_revocable() {
        Err(failure) if !is_implicit && has_device_memory(address..address + length as u64)? => {
            Err(failure)
        }
        _ => Ok(()),
    }
}

/// Registers `length` bytes from `offset` of anyone's dma-buf. Work requests name the first byte
/// as `address`, which must have the same offset in its page. `dmabuf` may be closed afterwards.
///
/// Some providers copy small messages to `address` with the CPU. Post receives on the MR only if
/// the dma-buf is mapped there, or if that is turned off (`MLX5_SCATTER_TO_CQE=0`).
pub fn register_dmabuf(
    pd: impl Into<Pd>,
    dmabuf: BorrowedFd<'_>,
    offset: u64,
    length: usize,
    address: u64,
    access: Access,
) -> Result<Mr> {
    let pd = pd.into();
    let operation = || {
        let (length, fd) = (Bytes(length as u64), dmabuf.as_raw_fd());
        format!(
            "register {length} at offset {offset:#x} of dma-buf {fd} on {}",
            pd.device_name()
        )
    };
    check(offset, length, access).during(operation)?;
    access.check_revocable().during(operation)?;
    if access.writes() {
        check_writable(dmabuf).during(operation)?;
    }
    let mut attempts = Attempts::begin(
        &pd,
        Subject::DmaBuf { dmabuf, offset },
        address,
        length,
        access,
    );
    let mr = attempts.note(
        Route::DmaBuf,
        Mr::dmabuf(&pd, dmabuf, offset, length, address, access),
    );
    mr.ok_or_else(|| attempts.explain(operation()))
}

/// The RDMA core ignores the mode of a dma-buf's descriptor.
fn check_writable(dmabuf: BorrowedFd<'_>) -> Result<(), Failure> {
    if nix::fcntl::fcntl(dmabuf, nix::fcntl::FcntlArg::F_GETFL)? & libc::O_ACCMODE == libc::O_RDONLY
    {
        return Err(Failure::new(
            libc::EACCES,
            "write access was asked for, and the descriptor is read-only",
        ));
    }
    Ok(())
}
