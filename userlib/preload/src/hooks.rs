// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions of libibverbs that register memory by its address.
//!
//! Each has a hook, since a libibverbs that was linked with `-Bsymbolic-functions` does not send one
//! through another. The safety of each is that of the function that it stands for.

use std::ffi::{CStr, c_int, c_uint, c_void};
use std::ptr;

use nix::errno::Errno;

use crate::fallback::{Request, register};
use crate::verbs::{self, Attributes, Functions, Mr, Pd};

// The trampolines of `arch.rs`, which lead to the functions below.
unsafe extern "C" {
    fn peermem_ibv_reg_mr();
    fn peermem_ibv_reg_mr_iova();
    fn peermem_ibv_reg_mr_iova2();
    fn peermem_ibv_reg_mr_ex();
}

pub fn named(name: &CStr) -> Option<*mut c_void> {
    Some(match name.to_bytes() {
        b"ibv_reg_mr" => peermem_ibv_reg_mr as *mut c_void,
        b"ibv_reg_mr_iova" => peermem_ibv_reg_mr_iova as *mut c_void,
        b"ibv_reg_mr_iova2" => peermem_ibv_reg_mr_iova2 as *mut c_void,
        b"ibv_reg_mr_ex" => peermem_ibv_reg_mr_ex as *mut c_void,
        _ => return None,
    })
}

fn missing() -> *mut Mr {
    Errno::EOPNOTSUPP.set();
    ptr::null_mut()
}

/// Runs `plain`, and falls back on `ibv_reg_dmabuf_mr`.
///
/// # Safety
///
/// `pd` is valid.
unsafe fn plain_or_dmabuf(
    pd: *mut Pd,
    request: Request,
    iova: u64,
    plain: impl FnOnce(Functions, c_uint) -> Option<*mut Mr>,
) -> *mut Mr {
    // SAFETY: By the caller's promise.
    let real = unsafe { Functions::of(pd) };
    let import = |fd, offset, access| {
        // SAFETY: The domain is valid, and the program has asked for this access to this memory.
        let call = |call: unsafe extern "C" fn(_, _, _, _, _, _) -> _| unsafe {
            call(pd, offset, request.length, iova, fd, access)
        };
        real.reg_dmabuf_mr.map_or_else(missing, call)
    };
    register(
        request,
        |access| plain(real, access).unwrap_or_else(missing),
        import,
    )
}

pub unsafe extern "C" fn reg_mr(
    pd: *mut Pd,
    address: *mut c_void,
    length: usize,
    access: c_uint,
    caller: usize,
) -> *mut Mr {
    let request = Request {
        address,
        length,
        access,
        caller,
    };
    // SAFETY: The arguments are the program's own.
    unsafe {
        plain_or_dmabuf(pd, request, address.addr() as u64, |real, access| {
            Some(real.reg_mr?(pd, address, length, access))
        })
    }
}

macro_rules! hook_with_iova {
    ($name:ident) => {
        pub unsafe extern "C" fn $name(
            pd: *mut Pd,
            address: *mut c_void,
            length: usize,
            iova: u64,
            access: c_uint,
            caller: usize,
        ) -> *mut Mr {
            let request = Request {
                address,
                length,
                access,
                caller,
            };
            // SAFETY: The arguments are the program's own.
            unsafe {
                plain_or_dmabuf(pd, request, iova, |real, access| {
                    Some(real.$name?(pd, address, length, iova, access))
                })
            }
        }
    };
}

hook_with_iova!(reg_mr_iova);
hook_with_iova!(reg_mr_iova2);

pub unsafe extern "C" fn reg_mr_ex(
    pd: *mut Pd,
    attributes: *mut Attributes,
    caller: usize,
) -> *mut Mr {
    // SAFETY: The program passes a valid domain and valid attributes.
    let (Some(real), given) = (unsafe { (Functions::of(pd).reg_mr_ex, *attributes) }) else {
        return missing();
    };
    if given.mask & !(verbs::MASK_IOVA | verbs::MASK_DMA_HANDLE) != verbs::MASK_ADDRESS {
        // SAFETY: The arguments are the program's own.
        return unsafe { real(pd, attributes) };
    }
    // SAFETY: The domain is valid, and the mask names no field that a later version has added.
    let call = |mut attributes| unsafe { real(pd, &mut attributes) };
    let plain = |access| {
        call(Attributes {
            access: access as c_int,
            ..given
        })
    };
    let Attributes {
        address, length, ..
    } = given;
    let import = |fd, fd_offset, access| {
        call(Attributes {
            access: access as c_int,
            mask: given.mask & !verbs::MASK_ADDRESS | verbs::MASK_IOVA | verbs::MASK_FD_AND_OFFSET,
            iova: match given.mask & verbs::MASK_IOVA {
                0 => address.addr() as u64,
                _ => given.iova,
            },
            fd,
            fd_offset,
            ..given
        })
    };
    let access = given.access as c_uint;
    register(
        Request {
            address,
            length,
            access,
            caller,
        },
        plain,
        import,
    )
}
