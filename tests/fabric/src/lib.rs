// SPDX-License-Identifier: MIT OR Apache-2.0

//! Just enough of libfabric's verbs provider to register memory and write to it in loopback.
//!
//! libfabric's API is inline functions that call through tables, so `call!` does the same: for
//! example, `fi_mr_reg` is `call!(domain, mr => reg(..))`.

#[allow(
    warnings,
    unsafe_op_in_unsafe_fn,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

/// Calls `object->table->function(object, ..)`, and turns a negative result into an error.
macro_rules! call {
    ($object:expr, $table:ident => $function:ident($($argument:expr),*)) => {{
        let object = $object;
        let function = (*(*object).$table).$function.expect("the provider has this call");
        $crate::check(stringify!($function), function(object.cast(), $($argument),*) as isize)
    }};
}

mod connection;

pub use connection::Loopback;

use anyhow::{Result, ensure};
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ptr::null_mut;
use sys::*;

fn check(function: &str, code: isize) -> Result<()> {
    // SAFETY: any number gives a static string.
    let text = || unsafe { CStr::from_ptr(fi_strerror(-code as _)) }.to_string_lossy();
    ensure!(code >= 0, "libfabric's {function} failed: {}", text());
    Ok(())
}

/// A live libfabric object, closed on drop. Each starts with a `struct fid`.
struct Object<T>(*mut T);

impl<T> Object<T> {
    /// Takes the object that a successful `open` stores through its argument.
    fn open(open: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Self> {
        let mut object = null_mut();
        open(&raw mut object).map(|()| Self(object))
    }

    fn fid(&self) -> *mut fid {
        self.0.cast()
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live and ours.
        let _ = unsafe { call!(self.fid(), ops => close()) };
    }
}

/// A live `struct fi_info`, freed on drop.
struct Info(*mut fi_info);

impl Info {
    /// The verbs provider's connected endpoints at `address`, which is ours if `flags` says so.
    fn find(address: &CStr, flags: u64) -> Result<Self> {
        const VERSION: u32 = (FI_MAJOR_VERSION << 16) | FI_MINOR_VERSION;
        const PORT: &CStr = c"18600";
        let mut endpoint = fi_ep_attr {
            type_: FI_EP_MSG,
            ..Default::default()
        };
        let mut domain = fi_domain_attr {
            mr_mode: (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY) as _,
            ..Default::default()
        };
        let mut fabric = fi_fabric_attr {
            prov_name: c"verbs".as_ptr().cast_mut(),
            ..Default::default()
        };
        // Without these, every flag that the provider knows is on, FI_INJECT included.
        let (mut transmit, mut receive) = (fi_tx_attr::default(), fi_rx_attr::default());
        let hints = fi_info {
            tx_attr: &mut transmit,
            rx_attr: &mut receive,
            caps: (FI_MSG | FI_RMA).into(),
            mode: FI_RX_CQ_DATA,
            ep_attr: &mut endpoint,
            domain_attr: &mut domain,
            fabric_attr: &mut fabric,
            ..Default::default()
        };
        let mut found = null_mut();
        // SAFETY: the strings and the hints outlive the call, which only reads them.
        let code = unsafe {
            fi_getinfo(
                VERSION,
                address.as_ptr(),
                PORT.as_ptr(),
                flags,
                &hints,
                &mut found,
            )
        };
        check("fi_getinfo", code as _).map(|()| Self(found))
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: the list is ours.
        unsafe { fi_freeinfo(self.0) };
    }
}

/// The domain of the RDMA device that has a given IP address.
pub struct Domain {
    // In the order of closing.
    domain: Object<fid_domain>,
    fabric: Object<fid_fabric>,
    info: Info,
    address: CString,
}

impl Domain {
    /// Opens it, with libfabric's defaults and whatever `FI_*` variables are set.
    pub fn open(address: &str) -> Result<Self> {
        let address = CString::new(address)?;
        let info = Info::find(&address, FI_SOURCE)?;
        // SAFETY: `info` is live.
        let fabric = Object::open(|out| unsafe {
            check(
                "fi_fabric",
                fi_fabric((*info.0).fabric_attr, out, null_mut()) as _,
            )
        })?;
        let domain = Object::open(|out| {
            // SAFETY: `fabric` and `info` are live.
            unsafe { call!(fabric.0, ops => domain(info.0, out, null_mut())) }
        })?;
        Ok(Self {
            domain,
            fabric,
            info,
            address,
        })
    }

    /// `fi_mr_reg`, for local and remote reads and writes.
    ///
    /// # Safety
    ///
    /// The NIC may write to the memory while the registration lives, so no reference may point
    /// into it during a transfer.
    pub unsafe fn register(&self, start: *mut u8, length: usize) -> Result<Registration<'_>> {
        let access = (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE).into();
        // SAFETY: the domain is live, and the caller answers for the memory.
        let region = Object::open(|out| unsafe {
            call!(self.domain.0, mr => reg(start.cast(), length, access, 0, 0, 0, out, null_mut()))
        })?;
        Ok(Registration {
            region,
            start,
            length,
            domain: PhantomData,
        })
    }
}

/// Registered memory. Dropping it calls `fi_close`.
pub struct Registration<'a> {
    region: Object<fid_mr>,
    start: *mut u8,
    length: usize,
    domain: PhantomData<&'a Domain>,
}

impl Registration<'_> {
    /// The remote key.
    pub fn key(&self) -> u64 {
        // SAFETY: the MR is live.
        unsafe { (*self.region.0).key }
    }
}
