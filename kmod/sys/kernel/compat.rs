// SPDX-License-Identifier: GPL-2.0

//! What the wrappers do differently on kernels that lack an interface. `probes` sets the `HAVE_`
//! names, and `compat.c` has the differences that need no decision.

use super::shim;
use crate::address::DmaAddr;
use kernel::bindings;

pub(crate) const HAS_CMA: bool = cfg!(CONFIG_DMA_CMA);

/// Whether a module may allocate from a CMA area itself, and can find the default one.
pub(super) const HAS_CMA_ALLOC: bool = cfg!(all(HAVE_CMA_ALLOC, HAVE_DEV_GET_CMA_AREA));

/// Whether some devices may not see the CPU's caches.
pub(crate) const HAS_INCOHERENT_DMA: bool = cfg!(CONFIG_ARCH_HAS_SYNC_DMA_FOR_DEVICE);

/// Without it `pci_p2pdma_distance` is a stub that refuses every path.
pub(crate) const HAS_P2P_CHECK: bool = cfg!(CONFIG_PCI_P2PDMA);

/// Whether scattered memory can be given one run of I/O addresses, which is sure not to bounce.
pub(crate) const HAS_IOVA_RUNS: bool = cfg!(HAVE_REQUIRE_COHERENT);

/// Whether a dma-buf importer that offers to be invalidated means it. Older cores demand that
/// callback of importers that cannot let go too; only their pinning gives them away.
pub(crate) const HAS_PINNED_REVOKE: bool = cfg!(HAVE_ATTACH_REVOCABLE);

/// Whether the dma-buf core maps for a capture driver while that attaches.
pub(crate) const MAPS_AT_ATTACH: bool = cfg!(HAVE_ATTACHMENT_SGT);

/// Whether mlx5 can be told to unmap a dma-buf while it deregisters the MR. An older one then clears
/// the table of a key that it has freed, and that another MR may have.
pub(crate) const HAS_REVOCABLE_MLX5: bool = cfg!(HAVE_UMEM_DMABUF_REVOKE);

/// Whether the kernel's own RDMA core is known to walk a table with offsets of 64 bits.
pub(crate) const HAS_WIDE_BLOCK_WALK: bool = cfg!(HAVE_RDMA_ITER);

/// Whether KVM maps the frames of a `VM_IO` mapping for a nested guest, and keeps them when told to
/// let go.
pub(super) const KVM_KEEPS_FRAMES: bool = cfg!(all(CONFIG_KVM, not(HAVE_KVM_FAULTIN_PFN)));

/// Whether a device loses its DMA operations with its driver, so that nothing can be unmapped later.
pub(crate) const LOSES_DMA_OPS: bool = cfg!(CONFIG_ARCH_HAS_TEARDOWN_DMA_OPS);

/// How many pins an importer can hold and still be revocable.
pub(crate) const HARMLESS_PINS: u32 = if HAS_PINNED_REVOKE {
    u32::MAX
} else if cfg!(any(CONFIG_DMABUF_MOVE_NOTIFY, HAVE_INVALIDATE_MAPPINGS)) {
    0
} else {
    // This core takes a pin of its own around each mapping.
    1
};

/// The first argument of a device type's `devnode`.
#[cfg(HAVE_CONST_DEVNODE)]
pub(super) type DevnodeArgument = *const bindings::device;
#[cfg(not(HAVE_CONST_DEVNODE))]
pub(super) type DevnodeArgument = *mut bindings::device;

/// Whether a mapping of RAM for a coherent device is a copy. Newer kernels refuse to make one.
///
/// # Safety
///
/// `device` is valid, is behind no IOMMU, and has `address` mapped.
pub(super) unsafe fn is_bounced(device: *mut bindings::device, address: DmaAddr) -> bool {
    // SAFETY: By the caller's promise.
    !HAS_IOVA_RUNS && unsafe { shim::shim_dma_need_sync(device, address.into()) }
}

/// Makes the IOMMU forget what was unmapped extent by extent, which in lazy mode it would put off.
/// Newer kernels map only runs behind an IOMMU, and unmapping a run is never put off.
///
/// # Safety
///
/// `device` is valid.
pub(super) unsafe fn finish_unmapping(device: *mut bindings::device) {
    if !HAS_IOVA_RUNS {
        // SAFETY: By the caller's promise.
        unsafe { shim::shim_flush_deferred_unmaps(device) };
    }
}
