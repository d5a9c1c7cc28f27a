// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory regions made by plain `ibv_reg_mr` or `ibv_reg_dmabuf_mr`.

use crate::{Local, ProtectionDomain, Remote, Result, error::check, owned::Owned};
use rdma_sys::{ibv_access_flags as Flags, ibv_mr};
use std::ops::BitOr;
use std::os::fd::{AsRawFd, BorrowedFd};

/// What may be done to a memory region. Local reads are always allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access(u32);

impl Access {
    /// Local reads only.
    pub const NONE: Self = Self(0);
    /// Receiving, and being the destination of a READ. Remote writes and atomics need it too.
    pub const LOCAL_WRITE: Self = Self(Flags::IBV_ACCESS_LOCAL_WRITE.0);
    /// A peer's WRITE.
    pub const REMOTE_WRITE: Self = Self(Flags::IBV_ACCESS_REMOTE_WRITE.0);
    /// A peer's READ.
    pub const REMOTE_READ: Self = Self(Flags::IBV_ACCESS_REMOTE_READ.0);
    /// A peer's atomics.
    pub const REMOTE_ATOMIC: Self = Self(Flags::IBV_ACCESS_REMOTE_ATOMIC.0);
    /// Binding memory windows.
    pub const WINDOW_BIND: Self = Self(Flags::IBV_ACCESS_MW_BIND.0);
    /// Local and remote reads and writes.
    pub const READ_WRITE: Self =
        Self(Self::LOCAL_WRITE.0 | Self::REMOTE_WRITE.0 | Self::REMOTE_READ.0);
    /// [`Self::READ_WRITE`] and atomics.
    pub const ALL: Self = Self(Self::READ_WRITE.0 | Self::REMOTE_ATOMIC.0);

    /// Any mask of `IBV_ACCESS_*`.
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The `IBV_ACCESS_*` mask.
    pub fn bits(self) -> u32 {
        self.0
    }

    /// As much of [`Self::ALL`] as a device supports.
    pub(crate) fn widest(device: &rdma_sys::ibv_device_attr) -> Self {
        match device.atomic_cap {
            rdma_sys::ibv_atomic_cap::IBV_ATOMIC_NONE => Self::READ_WRITE,
            _ => Self::ALL,
        }
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A registration of memory that someone else owns.
pub struct MemoryRegion {
    region: Owned<ibv_mr>,
    _domain: ProtectionDomain,
}

impl MemoryRegion {
    /// Registers `length` bytes at `address`.
    ///
    /// # Safety
    ///
    /// Until deregistration the NIC may read and write the memory at any moment, so no Rust
    /// reference may point into it, and an allocator must not reuse it.
    pub unsafe fn register(
        domain: &ProtectionDomain,
        address: *mut u8,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        // SAFETY: the domain is live, the caller answers for the memory, and the new MR is ours.
        let region = unsafe {
            let region =
                rdma_sys::ibv_reg_mr(domain.as_raw(), address.cast(), length, access.0 as _);
            Owned::new("ibv_reg_mr", region, rdma_sys::ibv_dereg_mr)
        }?;
        Ok(Self {
            region,
            _domain: domain.clone(),
        })
    }

    /// Registers `length` bytes from an offset of a dma-buf, which requests name as `address`.
    ///
    /// # Safety
    ///
    /// As for [`Self::register`], for every mapping of the dma-buf.
    pub unsafe fn register_dmabuf(
        domain: &ProtectionDomain,
        (dmabuf, offset): (BorrowedFd<'_>, u64),
        address: *mut u8,
        length: usize,
        access: Access,
    ) -> Result<Self> {
        let (pd, iova, fd) = (domain.as_raw(), address.addr() as u64, dmabuf.as_raw_fd());
        // SAFETY: the domain is live, the caller answers for the memory, and the new MR is ours.
        let region = unsafe {
            let region = rdma_sys::ibv_reg_dmabuf_mr(pd, offset, length, iova, fd, access.0 as _);
            let region = Owned::new("ibv_reg_dmabuf_mr", region, rdma_sys::ibv_dereg_mr)?;
            (*region.as_ptr()).addr = address.cast();
            region
        };
        Ok(Self {
            region,
            _domain: domain.clone(),
        })
    }

    /// Deregisters, and reports the failure that dropping would ignore.
    pub fn deregister(self) -> Result<()> {
        check("ibv_dereg_mr", self.region.destroy())
    }

    /// `length` bytes at `offset`. The NIC checks the bounds.
    ///
    /// # Panics
    ///
    /// If `length` is 4 GiB or more, which no work request can carry.
    pub fn local(&self, offset: usize, length: usize) -> Local {
        Local {
            address: self.remote(offset).address,
            length: length.try_into().expect("a request is shorter than 4 GiB"),
            key: self.fields().lkey,
        }
    }

    /// The place at `offset`, as a peer names it. The NIC checks the bounds.
    pub fn remote(&self, offset: usize) -> Remote {
        let (address, key) = (self.fields().addr as u64, self.fields().rkey);
        Remote { address, key }.at(offset)
    }

    /// The verbs object, valid while `self` lives.
    pub fn as_raw(&self) -> *mut ibv_mr {
        self.region.as_ptr()
    }

    fn fields(&self) -> &ibv_mr {
        // SAFETY: the MR is live, and nothing writes to it.
        unsafe { &*self.as_raw() }
    }
}
