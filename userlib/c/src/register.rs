// SPDX-License-Identifier: MIT OR Apache-2.0

//! Registration.

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::IntoRawFd;
use std::{mem::MaybeUninit, sync::Arc};

use peermem::{Access, Memory, Mr, Pd, Request, Route};
use rdma_sys::{ibv_mr, ibv_pd};

use crate::boundary::{Result, check_flags, descriptor, export, give, non_null};
use crate::failure::Failure;
use crate::handle::resolve_length;
use crate::header::{PEERMEM_REGISTER_PINNED, PEERMEM_ROUTE_DMABUF, PEERMEM_ROUTE_PEER};

pub(crate) const ROUTES: [(u32, Route); 2] = [
    (PEERMEM_ROUTE_PEER, Route::Peer),
    (PEERMEM_ROUTE_DMABUF, Route::DmaBuf),
];

/// # Safety
///
/// `pd` must be null, or outlive what is made on it, as the header asks.
pub(crate) unsafe fn domain(pd: *mut ibv_pd) -> Result<Pd> {
    // SAFETY: It is not null, so it lasts long enough.
    Ok(unsafe { Pd::from_raw(non_null(pd, "pd")?) })
}

fn with_flags(mut request: Request, flags: u32) -> Result<Request> {
    check_flags(
        flags,
        PEERMEM_ROUTE_PEER | PEERMEM_ROUTE_DMABUF | PEERMEM_REGISTER_PINNED,
    )?;
    if let Some(only) = ROUTES
        .iter()
        .find(|route| route.0 == flags & !PEERMEM_REGISTER_PINNED)
    {
        request = request.route(only.1);
    }
    Ok(if flags & PEERMEM_REGISTER_PINNED != 0 {
        request.pinned()
    } else {
        request
    })
}

/// # Safety
///
/// As for [`domain`].
unsafe fn register_pointer(
    pd: *mut ibv_pd,
    address: *mut c_void,
    length: usize,
    request: Request,
) -> Result<*mut Arc<Mr>> {
    // SAFETY: By the caller's promise, and the memory is C's.
    let mr = unsafe { peermem::register_pointer(domain(pd)?, address.cast(), length, request) };
    give(Arc::new(mr?))
}

/// Hands the MR back if it is still registered.
fn deregister(mr: Arc<Mr>) -> (Option<Arc<Mr>>, Result<c_int>) {
    match Arc::try_unwrap(mr).map(Mr::try_deregister) {
        Ok(Ok(())) => (None, Ok(0)),
        Ok(Err((_, error))) if error.errno() == libc::EIO => (None, Err(error.into())),
        Ok(Err((mr, error))) => (Some(Arc::new(mr)), Err(error.into())),
        Err(shared) => {
            let text = "cannot deregister the MR: a window pool uses it; destroy that first";
            (Some(shared), Err(Failure::new(libc::EBUSY, text)))
        }
    }
}

export! {
    fn peermem_register(
        mapping: &Memory, pd: *mut ibv_pd, offset: usize, length: usize, access: c_uint, flags: u32
    ) -> *mut Arc<Mr> {
        let length = resolve_length(length, offset as u64, mapping.length() as u64);
        let request = Request::new(Access::from_bits_retain(access)).range(offset, length);
        // SAFETY: The header asks that the domain outlive the MR.
        let pd = unsafe { domain(pd) }?;
        give(Arc::new(mapping.register(pd, with_flags(request, flags)?)?))
    }

    fn peermem_register_pointer(
        pd: *mut ibv_pd, address: *mut c_void, length: usize, access: c_uint
    ) -> *mut Arc<Mr> {
        // SAFETY: The header asks that the domain outlive the MR.
        unsafe { register_pointer(pd, address, length, Access::from_bits_retain(access).into()) }
    }

    fn peermem_register_pointer_pinned(
        pd: *mut ibv_pd, address: *mut c_void, length: usize, access: c_uint
    ) -> *mut Arc<Mr> {
        let request = Request::new(Access::from_bits_retain(access)).pinned();
        // SAFETY: The header asks that the domain outlive the MR.
        unsafe { register_pointer(pd, address, length, request) }
    }

    fn peermem_export_pointer(
        address: *const c_void, length: usize, offset: *mut u64, rights: *mut u32
    ) -> c_int {
        // SAFETY: The memory is C's.
        let export = unsafe { peermem::export_address(address.cast(), length) }?;
        // SAFETY: The header asks for NULL or valid pointers.
        let (offset, rights) = unsafe { (offset.as_mut(), rights.as_mut()) };
        if let Some(offset) = offset {
            *offset = export.offset;
        }
        if let Some(rights) = rights {
            *rights = export.rights.bits();
        }
        Ok(export.dmabuf.into_raw_fd())
    }

    fn peermem_register_dmabuf(
        pd: *mut ibv_pd, fd: c_int, offset: u64, length: usize, iova: u64, access: c_uint
    ) -> *mut Arc<Mr> {
        // SAFETY: The header asks that the domain outlive the MR; `fd` is borrowed for this call.
        let (pd, fd) = unsafe { (domain(pd)?, descriptor(fd)?) };
        let access = Access::from_bits_retain(access);
        give(Arc::new(peermem::register_dmabuf(pd, fd, offset, length, iova, access)?))
    }

    fn peermem_deregister(mr: *mut Arc<Mr>) -> c_int {
        if mr.is_null() {
            return Ok(0);
        }
        // SAFETY: The header asks for an MR that is not used meanwhile. Below, the value is either
        // put back or its box is freed.
        let (kept, outcome) = deregister(unsafe { mr.read() });
        match kept {
            // SAFETY: The box is still allocated, and empty since the read.
            Some(kept) => unsafe { mr.write(kept) },
            // SAFETY: The header says that the object has ended. Its box is empty since the read.
            None => drop(unsafe { Box::from_raw(mr.cast::<MaybeUninit<Arc<Mr>>>()) }),
        }
        outcome
    }

    fn peermem_mr_verbs(mr: &Arc<Mr>) -> *mut ibv_mr {
        Ok(mr.as_raw())
    }

    fn peermem_mr_address(mr: &Arc<Mr>) -> u64 {
        Ok(mr.address())
    }

    fn peermem_mr_route(mr: &Arc<Mr>) -> c_int {
        Ok(ROUTES.iter().find(|route| route.1 == mr.route()).map_or(0, |route| route.0 as c_int))
    }
}
