// SPDX-License-Identifier: MIT OR Apache-2.0

//! The caller's verbs objects, and the MRs made on them.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::{fmt, mem::ManuallyDrop, ptr::NonNull, sync::Arc};

use nix::errno::Errno;
use rdma_sys::{ibv_mr, ibv_pd, ibv_qp};

use crate::error::Failure;
use crate::mmap::Mmap;
use crate::{Access, Error, Result, Route, name};

macro_rules! callers_object {
    ($(#[$doc:meta])* $type:ident($raw:ident), $wrapper:ident) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $type {
            /// Invariant: it is valid while this value exists.
            raw: *mut $raw,
            _owner: Option<Arc<dyn Send + Sync>>,
        }

        // SAFETY: libibverbs objects are not tied to a thread.
        unsafe impl Send for $type {}
        // SAFETY: libibverbs calls are thread-safe.
        unsafe impl Sync for $type {}

        impl $type {
            /// Borrows the object, from any verbs binding.
            ///
            /// # Safety
            ///
            /// `raw` must stay valid until this value and everything made from it is dropped.
            pub unsafe fn from_raw(raw: *mut $raw) -> Self {
                Self { raw, _owner: None }
            }

            /// Shares the object: everything made from this value keeps `owner` alive.
            ///
            /// # Safety
            ///
            /// `raw` must stay valid while `owner` exists.
            pub unsafe fn with_owner(raw: *mut $raw, owner: Arc<dyn Send + Sync>) -> Self {
                Self { raw, _owner: Some(owner) }
            }

            /// The libibverbs object.
            pub fn as_raw(&self) -> *mut $raw {
                self.raw
            }
        }

        impl From<&$type> for $type {
            fn from(object: &$type) -> Self {
                object.clone()
            }
        }

        #[cfg(feature = "verbs")]
        impl From<&peermem_verbs::$wrapper> for $type {
            fn from(object: &peermem_verbs::$wrapper) -> Self {
                // SAFETY: The clone keeps the object alive.
                unsafe { Self::with_owner(object.as_raw(), Arc::new(object.clone())) }
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($type)).field(&self.raw).finish()
            }
        }
    };
}

callers_object! {
    /// The caller's protection domain.
    Pd(ibv_pd), ProtectionDomain
}

callers_object! {
    /// The caller's connected queue pair.
    Qp(ibv_qp), QueuePair
}

impl Pd {
    pub(crate) fn context_address(&self) -> usize {
        // SAFETY: The domain is valid by the invariant.
        unsafe { (*self.raw).context }.addr()
    }

    pub(crate) fn device_name(&self) -> String {
        // SAFETY: The domain is valid by the invariant, and so are its context and device.
        let name = unsafe { (*(*(*self.raw).context).device).name };
        name::printable(&name.map(|byte| byte.to_ne_bytes()[0]))
    }
}

/// A registration. Dropping it deregisters; after a revoke its keys are dead but still taken.
#[derive(Debug)]
pub struct Mr {
    /// Invariant: it is registered until `drop` or `deregister`.
    raw: NonNull<ibv_mr>,
    address: u64,
    access: Access,
    route: Route,
    pd: Pd,
    /// Some providers copy small messages with the CPU, at the addresses in a work request. Those
    /// must not come to mean other memory while the MR can be used.
    mapping: Option<Arc<Mmap>>,
}

// SAFETY: libibverbs objects are not tied to a thread.
unsafe impl Send for Mr {}
// SAFETY: A shared reference only reads fields that never change.
unsafe impl Sync for Mr {}

impl Mr {
    /// Calls `ibv_reg_mr`.
    ///
    /// # Safety
    ///
    /// As for [`register_pointer`](crate::register_pointer).
    pub(crate) unsafe fn peer(
        pd: &Pd,
        start: *mut u8,
        length: usize,
        access: Access,
    ) -> Result<Self, Errno> {
        let address = start.addr() as u64;
        // SAFETY: The domain is valid, and the caller answers for what the NIC may write.
        let raw = unsafe {
            rdma_sys::ibv_reg_mr_iova2(pd.raw, start.cast(), length, address, access.bits())
        };
        // Some kernels say `EEXIST` when they cannot pin a region's mapping.
        Self::new(raw, pd, address, access, Route::Peer).map_err(|errno| match errno {
            Errno::EEXIST => Errno::EFAULT,
            _ => errno,
        })
    }

    /// Calls `ibv_reg_dmabuf_mr`.
    pub(crate) fn dmabuf(
        pd: &Pd,
        fd: BorrowedFd<'_>,
        offset: u64,
        length: usize,
        address: u64,
        access: Access,
    ) -> Result<Self, Errno> {
        let (fd, bits) = (fd.as_raw_fd(), access.bits() as i32);
        // SAFETY: The domain is valid, and a dma-buf is a file, not memory that Rust owns.
        let raw = unsafe { rdma_sys::ibv_reg_dmabuf_mr(pd.raw, offset, length, address, fd, bits) };
        // libibverbs leaves the offset there, but programs build work requests from the field.
        // SAFETY: The MR, if there is one, is new and has no other user.
        if let Some(mr) = unsafe { raw.as_mut() } {
            mr.addr = std::ptr::with_exposed_provenance_mut(address as usize);
        }
        Self::new(raw, pd, address, access, Route::DmaBuf)
    }

    fn new(
        raw: *mut ibv_mr,
        pd: &Pd,
        address: u64,
        access: Access,
        route: Route,
    ) -> Result<Self, Errno> {
        let raw = NonNull::new(raw).ok_or_else(Errno::last)?;
        Ok(Self {
            raw,
            address,
            access,
            route,
            pd: pd.clone(),
            mapping: None,
        })
    }

    pub(crate) fn keeping(mut self, mapping: Option<Arc<Mmap>>) -> Self {
        self.mapping = mapping;
        self
    }

    #[inline]
    fn fields(&self) -> &ibv_mr {
        // SAFETY: The MR is registered by the invariant, and libibverbs does not change it.
        unsafe { self.raw.as_ref() }
    }

    /// The key for local work requests.
    #[inline]
    pub fn lkey(&self) -> u32 {
        self.fields().lkey
    }

    /// The key to give to the peer.
    #[inline]
    pub fn rkey(&self) -> u32 {
        self.fields().rkey
    }

    /// The address by which work requests name the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline]
    pub fn length(&self) -> usize {
        self.fields().length
    }

    /// The access that it was registered with.
    pub fn access(&self) -> Access {
        self.access
    }

    /// The route that was used.
    pub fn route(&self) -> Route {
        self.route
    }

    /// The libibverbs object, which stays ours.
    #[inline]
    pub fn as_raw(&self) -> *mut ibv_mr {
        self.raw.as_ptr()
    }

    pub(crate) fn pd(&self) -> &Pd {
        &self.pd
    }

    /// Deregisters, or hands the MR back unchanged. A NIC may refuse while a window is bound to it.
    pub fn try_deregister(self) -> Result<(), (Self, Error)> {
        // SAFETY: The MR is registered, and after a success `drop` does not run.
        let status = unsafe { rdma_sys::ibv_dereg_mr(self.as_raw()) };
        if status != 0 {
            let operation = format!("deregister the MR with rkey {:#x}", self.rkey());
            return Err((self, explain_deregister(status).during(operation)));
        }
        let mut this = ManuallyDrop::new(self);
        (this.mapping, this.pd._owner) = (None, None);
        Ok(())
    }
}

fn explain_deregister(errno: i32) -> Failure {
    let Failure { text, .. } = Errno::from_raw(errno).into();
    let remedy = match errno {
        libc::EBUSY | libc::EINVAL => "; invalidate the memory windows that are bound to it first",
        libc::EIO => "; the NIC is gone, and the MR with it",
        _ => "",
    };
    Failure::new(errno, text + remedy)
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: The MR is registered by the invariant, and is not used again.
        let status = unsafe { rdma_sys::ibv_dereg_mr(self.as_raw()) };
        // Unless its NIC is gone, an MR that could not be deregistered still works.
        if !matches!(status, 0 | libc::EIO) {
            std::mem::forget(self.mapping.take());
        }
    }
}
