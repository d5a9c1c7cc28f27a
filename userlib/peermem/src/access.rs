// SPDX-License-Identifier: MIT OR Apache-2.0

//! What an MR or a window allows.

use rdma_sys::ibv_access_flags as Verbs;

use crate::error::Failure;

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

/// The flags with which a driver still asks the module for the memory, so that a revoke reaches the
/// MR. Those that `Access` does not name can come from C, or from `from_bits_retain`.
const REVOCABLE: u32 = Access::all().bits()
    | Verbs::IBV_ACCESS_ZERO_BASED.0
    | Verbs::IBV_ACCESS_HUGETLB.0
    | FLUSH_GLOBAL
    | FLUSH_PERSISTENT;
// The bindings are older than these two.
const FLUSH_GLOBAL: u32 = 1 << 8;
const FLUSH_PERSISTENT: u32 = 1 << 9;

impl Access {
    /// Refuses the flags that could hide an MR from the module.
    pub(crate) fn check_revocable(self) -> Result<(), Failure> {
        let text = match self.bits() & !REVOCABLE {
            0 => return Ok(()),
            bits if bits & Verbs::IBV_ACCESS_ON_DEMAND.0 != 0 => {
                "on-demand paging cannot reach this memory, and no revoke would reach the MR; \
                 leave out IBV_ACCESS_ON_DEMAND"
                    .into()
            }
            bits => format!(
                "the access flags {bits:#x} are not known to leave an MR revocable; \
                 leave them out, or update the library"
            ),
        };
        Err(Failure::new(libc::EOPNOTSUPP, text))
    }

    /// The flags that give a peer something.
    pub(crate) fn remote(self) -> Self {
        let flushes = Self::from_bits_retain(FLUSH_GLOBAL | FLUSH_PERSISTENT);
        self & (Self::REMOTE_READ | Self::REMOTE_WRITE | Self::REMOTE_ATOMIC | flushes)
    }

    pub(crate) fn writes(self) -> bool {
        self.intersects(Self::LOCAL_WRITE | Self::MW_BIND) || self.writes_remotely()
    }

    pub(crate) fn writes_remotely(self) -> bool {
        self.intersects(Self::REMOTE_WRITE | Self::REMOTE_ATOMIC)
    }
}
