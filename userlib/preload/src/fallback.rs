// SPDX-License-Identifier: MIT OR Apache-2.0

//! Decides whether a failed registration becomes one of a dma-buf, and says why.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::{env, fmt, io, ptr};

use nix::errno::Errno;
use peermem_core::Bytes;
use peermem_core::export::{AddressExport, NO_WINDOWS};

use crate::verbs::{ACCESS_MW_BIND, ACCESS_WRITING, Mr};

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
}

/// Runs `plain`. If that fails, `import` gets a dma-buf of the memory, and the offset in it.
#[inline]
pub fn register(
    request: Request,
    plain: impl FnOnce() -> *mut Mr,
    import: impl FnOnce(c_int, u64) -> *mut Mr,
) -> *mut Mr {
    if IS_INSIDE.replace(true) {
        return plain();
    }
    let mut mr = plain();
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
    import: impl FnOnce(c_int, u64) -> *mut Mr,
) -> *mut Mr {
    let give_up = |why: &dyn fmt::Display| {
        request.log(format_args!(
            "failed with {errno:?}, and no dma-buf can take its place: {why}"
        ));
        ptr::null_mut()
    };
    let writes = request.access & ACCESS_WRITING != 0;
    let export = match AddressExport::new(request.address.addr() as u64, request.length, writes) {
        Ok(export) => export,
        Err(failure) => {
            return give_up(
                &failure
                    .refusal
                    .filter(is_ordinary)
                    .map_or(failure.text, |refusal| refusal.describe()),
            );
        }
    };
    let mr = import(export.dmabuf.as_raw_fd(), export.offset);
    // SAFETY: The MR, if there is one, is new and has no other user.
    let Some(fields) = (unsafe { mr.as_mut() }) else {
        let errno = Errno::last();
        return if *LOGS {
            give_up(&why_not_imported(request, &export, errno))
        } else {
            mr
        };
    };
    // libibverbs leaves the offset there, but programs build work requests from the field.
    fields.address = request.address;
    let owner = export.id.map_or("its own dma-buf".into(), |id| {
        format!("a dma-buf of region {id}")
    });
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
