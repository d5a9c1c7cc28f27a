// SPDX-License-Identifier: MIT OR Apache-2.0

//! The caller's verbs objects, and the MRs made on them.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::{fmt, ptr::NonNull, sync::Arc};

use nix::errno::Errno;
use rdma_sys::{ibv_access_flags as Verbs, ibv_mr, ibv_pd, ibv_qp};

use crate::error::During;
use crate::{Result, Route, name};

bitflags::bitflags! {
    /// `enum ibv_access_flags`. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// The NIC may write for local requests. Remote writes and atomics need this too.
        const LOCAL_WRITE = Verbs::IBV_ACCESS_LOCAL_WRITE.0;
        /// The peer may write.
        const REMOTE_WRITE = Verbs::IBV_ACCESS_REMOTE_WRITE.0;
        /// The peer may read.
        const REMOTE_READ = Verbs::IBV_ACCESS_REMOTE_READ.0;
        /// The peer may use atomics.
        const REMOTE_ATOMIC = Verbs::IBV_ACCESS_REMOTE_ATOMIC.0;
        /// Memory windows may be bound. The kernel counts this as write access.
        const MW_BIND = Verbs::IBV_ACCESS_MW_BIND.0;
        /// The NIC may reorder its PCIe writes.
        const RELAXED_ORDERING = Verbs::IBV_ACCESS_RELAXED_ORDERING.0;
        /// Local and remote reads and writes.
        const READ_WRITE = Self::LOCAL_WRITE.bits() | Self::REMOTE_WRITE.bits() | Self::REMOTE_READ.bits();
    }
}

impl Access {
    pub(crate) fn writes(self) -> bool {
        self.intersects(Self::LOCAL_WRITE | Self::MW_BIND) || self.writes_remotely()
    }

    pub(crate) fn writes_remotely(self) -> bool {
        self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC)
    }
}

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
    pub(crate) fn device_name(&self) -> String {
        // SAFETY: The domain is valid by the invariant, and so are its context and device.
        let name = unsafe { (*(*(*self.raw).context).device).name };
        name::printable(&name.map(|byte| byte as u8))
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
        Self::new(raw, pd, address, access, Route::Peer)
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
        })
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

    /// Deregisters, and reports what dropping would ignore. On failure the MR is leaked, still
    /// registered; revoking its region still stops it.
    pub fn deregister(self) -> Result<()> {
        let mut this = std::mem::ManuallyDrop::new(self);
        let rkey = this.rkey();
        // SAFETY: The MR is registered, and `ManuallyDrop` keeps `drop` from doing this again.
        match unsafe { rdma_sys::ibv_dereg_mr(this.as_raw()) } {
            0 => {
                this.pd._owner = None;
                Ok(())
            }
            errno => Err(Errno::from_raw(errno))
                .during(|| format!("deregister the MR with rkey {rkey:#x}")),
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // SAFETY: The MR is registered by the invariant, and is not used again.
        unsafe { rdma_sys::ibv_dereg_mr(self.as_raw()) };
    }
}
