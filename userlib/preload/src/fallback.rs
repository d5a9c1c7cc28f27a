// SPDX-License-Identifier: MIT OR Apache-2.0

//! Prepares for a registration, decides whether a failed one becomes that of a dma-buf, and says why.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::{env, fmt, io, ptr};

use nix::errno::Errno;
use peermem_core::Bytes;
use peermem_core::export::{AddressExport, Import, NO_WINDOWS};

use crate::verbs::{ACCESS_HUGETLB, ACCESS_MW_BIND, ACCESS_ON_DEMAND, ACCESS_WRITING, Mr};
use crate::{control, device_memory, watcher};

static LOGS: LazyLock<bool> =
    LazyLock::new(|| env::var_os("PEERMEM_LOG").is_some_and(|value| value == "1"));

thread_local! {
    /// Some builds of libibverbs call one hooked function from another.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub struct Request {
    pub address: *mut c_void,
    pub length: usize,
    pub access: c_uint,
    /// The address that the call returns to.
    pub caller: usize,
}

impl Request {
    fn log(self, decision: fmt::Arguments<'_>) {
        if *LOGS {
            let (length, address) = (Bytes(self.length as u64), self.address);
            // One write, so that the lines of two threads do not mix.
            let line = format!("peermem: {length} at {address:p}: {decision}\n");
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    /// Does what must come before the registration of device memory.
    #[inline]
    fn prepare(&mut self) {
        let (is_on_demand, is_cached) = (
            self.access & ACCESS_ON_DEMAND != 0,
            watcher::is_wanted(self.caller),
        );
        let start = self.address.addr() as u64;
        // Implicit on-demand paging is on no mapping in particular.
        if !(is_on_demand || is_cached) || start == 0 {
            return;
        }
        let range = start..start.saturating_add(self.length as u64);
        if device_memory::is_pinnable(&range) {
            return;
        }
        if is_on_demand && device_memory::is_in(range.clone()) {
            self.access &= !(ACCESS_ON_DEMAND | ACCESS_HUGETLB);
            self.log(format_args!(
                "it cannot be paged, so IBV_ACCESS_ON_DEMAND is dropped"
            ));
        }
        if is_cached {
            watcher::start_for(range);
        }
    }
}

/// Runs `plain`. If that fails, `import` gets a dma-buf of the memory, and the offset in it. The last
/// argument of both is the access to ask for.
#[inline]
pub fn register(
    mut request: Request,
    plain: impl FnOnce(c_uint) -> *mut Mr,
    import: impl Fn(c_int, u64, c_uint) -> *mut Mr,
) -> *mut Mr {
    if IS_INSIDE.replace(true) {
        return plain(request.access);
    }
    let errno = Errno::last_raw();
    request.prepare();
    Errno::set_raw(errno);
    let mut mr = plain(request.access);
    // Any errno counts. The memlock limit is tested before the memory is, and libibverbs' fork
    // support replaces the kernel's errno for a driver's mapping.
    let errno = Errno::last();
    if mr.is_null() {
        mr = register_dmabuf(request, errno, import);
    } else {
        request.log(format_args!("registered as it is"));
    }
    IS_INSIDE.set(false);
    errno.set();
    mr
}

#[cold]
fn register_dmabuf(
    request: Request,
    errno: Errno,
    import: impl Fn(c_int, u64, c_uint) -> *mut Mr,
) -> *mut Mr {
    let give_up = |why: &dyn fmt::Display| {
        request.log(format_args!(
            "failed with {errno:?}, and no dma-buf can take its place: {why}"
        ));
        ptr::null_mut()
    };
    let writes = request.access & ACCESS_WRITING != 0;
    let importer = |export: &AddressExport| {
        let mr = import(export.dmabuf.as_raw_fd(), export.offset, request.access);
        NonNull::new(mr).ok_or_else(Errno::last)
    };
    let range = (request.address.addr() as u64, request.length);
    let Import {
        export,
        is_pinned,
        outcome,
    } = match control::with(|file| AddressExport::import(file, range, writes, true, importer)) {
        Ok(import) => import,
        Err(failure) => {
            return give_up(
                &failure
                    .refusal
                    .filter(is_ordinary)
                    .map_or(failure.text, |refusal| refusal.describe()),
            );
        }
    };
    let mr = match outcome {
        Ok(mr) => mr.as_ptr(),
        Err(errno) if *LOGS => return give_up(&why_not_imported(request, &export, errno)),
        Err(_) => return ptr::null_mut(),
    };
    // SAFETY: The MR is new and has no other user. libibverbs leaves the offset there, but programs
    // build work requests from the field.
    unsafe { (*mr).address = request.address };
    if !*LOGS {
        return mr;
    }
    let owner = match (export.id, is_pinned) {
        (None, _) => "its own dma-buf".into(),
        (Some(id), false) => format!("a dma-buf of region {id}"),
        (Some(id), true) => format!("a pinned dma-buf of region {id}"),
    };
    request.log(format_args!(
        "failed with {errno:?}, so it is registered as {owner}"
    ));
    mr
}

/// The remedy of that refusal is what the program has just tried.
fn is_ordinary(refusal: &peermem_core::Refusal) -> bool {
    refusal.cause == peermem_core::Cause::HostMemory
}

fn why_not_imported(request: Request, export: &AddressExport, errno: Errno) -> String {
    if errno == Errno::EINVAL && request.access & ACCESS_MW_BIND != 0 {
        return NO_WINDOWS.into();
    }
    match export.latest_refusal() {
        Some(refusal) if refusal.cause.errno() == errno as i32 => refusal.to_string(),
        _ => format!(
            "the NIC answered the import with {errno:?}; `peermem doctor`, run as root, tells why"
        ),
    }
}
