// SPDX-License-Identifier: MIT OR Apache-2.0

//! The little of libibverbs' ABI that is needed, and its real functions.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use crate::glibc::{self, function};

pub const ACCESS_MW_BIND: c_uint = 1 << 4;
pub const ACCESS_ON_DEMAND: c_uint = 1 << 6;
/// It only qualifies on-demand paging.
pub const ACCESS_HUGETLB: c_uint = 1 << 7;
/// Local and remote writes, atomics and binding windows.
pub const ACCESS_WRITING: c_uint = (1 << 0) | (1 << 1) | (1 << 3) | ACCESS_MW_BIND;

pub const MASK_IOVA: u64 = 1 << 0;
pub const MASK_ADDRESS: u64 = 1 << 1;
pub const MASK_FD_AND_OFFSET: u64 = (1 << 2) | (1 << 3);
pub const MASK_DMA_HANDLE: u64 = 1 << 4;

/// The start of a `struct ibv_context`, up to its `poll_cq`.
#[repr(C)]
struct Context {
    _device_and_other_operations: [*const c_void; 12],
    poll_cq: *const c_void,
}

/// The start of a `struct ibv_pd`.
#[repr(C)]
pub struct Pd {
    context: *const Context,
}

/// The start of a `struct ibv_mr`.
#[repr(C)]
pub struct Mr {
    _context: *const Context,
    _pd: *const Pd,
    pub address: *mut c_void,
}

/// A `struct ibv_mr_init_attr`, as it was first released.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Attributes {
    pub length: usize,
    pub access: c_int,
    pub mask: u64,
    pub iova: u64,
    pub address: *mut c_void,
    pub fd: c_int,
    pub fd_offset: u64,
    pub dma_handle: *mut c_void,
}

/// Each is `None` in a libibverbs that is too old for it.
#[derive(Clone, Copy)]
pub struct Functions {
    pub reg_mr: Option<unsafe extern "C" fn(*mut Pd, *mut c_void, usize, c_uint) -> *mut Mr>,
    pub reg_mr_iova: Option<RegisterAt>,
    pub reg_mr_iova2: Option<RegisterAt>,
    pub reg_mr_ex: Option<unsafe extern "C" fn(*mut Pd, *mut Attributes) -> *mut Mr>,
    pub reg_dmabuf_mr:
        Option<unsafe extern "C" fn(*mut Pd, u64, usize, u64, c_int, c_uint) -> *mut Mr>,
}

type RegisterAt = unsafe extern "C" fn(*mut Pd, *mut c_void, usize, u64, c_uint) -> *mut Mr;

thread_local! {
    /// The latest answer, and the `poll_cq` that it is for.
    static KNOWN: Cell<Option<(*const c_void, Functions)>> = const { Cell::new(None) };
}

impl Functions {
    /// Those of the libibverbs that made `pd`. A plugin or a Python wheel can bring a copy of its
    /// own, which neither `RTLD_NEXT` nor the usual name finds. The provider depends on the right one.
    ///
    /// # Safety
    ///
    /// `pd` is valid.
    #[inline]
    pub unsafe fn of(pd: *const Pd) -> Self {
        // SAFETY: By the caller's promise.
        let in_provider = unsafe { (*(*pd).context).poll_cq };
        match KNOWN.get() {
            Some((key, functions)) if key == in_provider => functions,
            _ => Self::look_up(in_provider),
        }
    }

    #[cold]
    fn look_up(in_provider: *const c_void) -> Self {
        // It is never closed, so that the functions stay where they are.
        let provider = glibc::library_of(in_provider).map_or(ptr::null_mut(), |path| {
            // SAFETY: The path is a string, and nothing is loaded.
            unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
        });
        let scope = if provider.is_null() {
            libc::RTLD_NEXT
        } else {
            provider
        };
        // SAFETY: Each field has the type of its function in <infiniband/verbs.h>.
        let functions = unsafe {
            Self {
                reg_mr: function(scope, c"ibv_reg_mr"),
                reg_mr_iova: function(scope, c"ibv_reg_mr_iova"),
                reg_mr_iova2: function(scope, c"ibv_reg_mr_iova2"),
                reg_mr_ex: function(scope, c"ibv_reg_mr_ex"),
                reg_dmabuf_mr: function(scope, c"ibv_reg_dmabuf_mr"),
            }
        };
        // SAFETY: No requirements. The program did not look up what may be missing.
        unsafe { libc::dlerror() };
        KNOWN.set(Some((in_provider, functions)));
        functions
    }
}
