// SPDX-License-Identifier: MIT OR Apache-2.0

//! Queue pairs on mlx5 that leave every copy to the NIC.
//!
//! By default its provider takes a small message out of the completion and copies it with the CPU,
//! to the request's address and without a look at the key. That kills the process if the memory is
//! gone. Only the provider's own call can turn this off for one queue pair.

use nix::libc::{RTLD_NOLOAD, RTLD_NOW, dlopen, dlsym};
use rdma_sys::{
    ibv_context, ibv_device, ibv_pd, ibv_qp, ibv_qp_init_attr, ibv_qp_init_attr_ex,
    ibv_qp_init_attr_mask,
};
use std::{ffi::c_void, mem, ptr::NonNull};

/// `MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS`.
const HAS_CREATE_FLAGS: u64 = 1 << 0;
/// `MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE`.
const DISABLE_SCATTER_TO_CQE: u32 = 1 << 3;

/// `struct mlx5dv_qp_init_attr`. The provider reads only the fields that `mask` names.
#[repr(C)]
struct Options {
    mask: u64,
    create_flags: u32,
    unused: [u64; 3],
}

type IsSupported = unsafe extern "C" fn(*mut ibv_device) -> bool;
type CreateQp =
    unsafe extern "C" fn(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut Options) -> *mut ibv_qp;

/// The provider's calls, if libibverbs has loaded it.
fn provider() -> Option<(IsSupported, CreateQp)> {
    // SAFETY: this loads nothing. The handle is never closed, so the functions stay valid, and they
    // have these types in `mlx5dv.h`.
    unsafe {
        let library = NonNull::new(dlopen(c"libmlx5.so.1".as_ptr(), RTLD_NOW | RTLD_NOLOAD))?;
        let is_supported = dlsym(library.as_ptr(), c"mlx5dv_is_supported".as_ptr());
        let create = dlsym(library.as_ptr(), c"mlx5dv_create_qp".as_ptr());
        mem::transmute::<*mut c_void, Option<IsSupported>>(is_supported)
            .zip(mem::transmute::<*mut c_void, Option<CreateQp>>(create))
    }
}

/// Does the work of `ibv_create_qp`, or returns `None` if the device is not an mlx5.
///
/// # Safety
///
/// As for `ibv_create_qp`.
pub(crate) unsafe fn create_qp(pd: *mut ibv_pd, wanted: &ibv_qp_init_attr) -> Option<*mut ibv_qp> {
    let (is_supported, create) = provider()?;
    // SAFETY: the struct holds only integers and raw pointers.
    let mut extended: ibv_qp_init_attr_ex = unsafe { mem::zeroed() };
    (extended.qp_type, extended.cap) = (wanted.qp_type, wanted.cap);
    (extended.send_cq, extended.recv_cq) = (wanted.send_cq, wanted.recv_cq);
    (extended.comp_mask, extended.pd) = (ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD.0, pd);
    let mut options = Options {
        mask: HAS_CREATE_FLAGS,
        create_flags: DISABLE_SCATTER_TO_CQE,
        unused: [0; 3],
    };
    // SAFETY: the caller keeps the domain and the queues live, and with them the context.
    unsafe {
        let context = (*pd).context;
        is_supported((*context).device).then(|| create(context, &mut extended, &mut options))
    }
}
