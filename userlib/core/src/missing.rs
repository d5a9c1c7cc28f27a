// SPDX-License-Identifier: MIT OR Apache-2.0

//! Words for `enum peermem_missing`: why the IOMMU will not enforce what an importer cannot.

use crate::abi;

const CAUSES: [(u32, &str); 5] = [
    (
        abi::PEERMEM_MISSING_KERNEL,
        "this kernel cannot unmap an address and keep it reserved",
    ),
    (
        abi::PEERMEM_MISSING_PARAMETER,
        "the module parameter iommu_revoke is off",
    ),
    (
        abi::PEERMEM_MISSING_IOMMU,
        "no IOMMU translates for the device",
    ),
    (
        abi::PEERMEM_MISSING_PATH,
        "the device reaches the BAR within a PCIe switch, past the IOMMU",
    ),
    (
        abi::PEERMEM_MISSING_DMA_ONLY,
        "this importer may write with the CPU, past the IOMMU",
    ),
];

pub(crate) fn has(mask: u64, cause: u32) -> bool {
    mask & u64::from(cause) != 0
}

/// Continues a sentence that ends in what only the IOMMU can do.
pub(crate) fn clause(mask: u64) -> String {
    let causes = CAUSES.iter().filter(|cause| has(mask, cause.0));
    causes.flat_map(|cause| [", and ", cause.1]).collect()
}

/// How to supply what is missing, where that can be done, or else `$otherwise`.
macro_rules! remedy {
    ($mask:expr, $otherwise:literal) => {{
        use $crate::{abi, missing::has};
        match $mask {
            mask if mask == 0
                || has(
                    mask,
                    abi::PEERMEM_MISSING_KERNEL | abi::PEERMEM_MISSING_DMA_ONLY,
                ) =>
            {
                $otherwise
            }
            mask if has(mask, abi::PEERMEM_MISSING_PATH) => concat!(
                "set iommu_revoke, and trust_p2p if the host bridge passes peer-to-peer DMA; or ",
                $otherwise
            ),
            _ => concat!(
                "set iommu_revoke and have the IOMMU on, in a translating mode; or ",
                $otherwise
            ),
        }
    }};
}
pub(crate) use remedy;
