// SPDX-License-Identifier: GPL-2.0

//! Whether the IOMMU can enforce what a NIC's driver will not.

use super::path::{self, Path};
use crate::{
    memory::Memory,
    refusal::{Outcome, Refusal},
    sys::{compat, dma, params},
    uapi,
};

/// What an export asks of the IOMMU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Duty {
    BlockWrites,
    /// Block the addresses at a revocation, and keep them reserved.
    Cut,
}

/// Whether each request of `nic` for `memory` passes an IOMMU that translates it.
pub(crate) fn passes_iommu(nic: &dma::Device, memory: &Memory) -> bool {
    let within_switch = |device| matches!(path::choose(device, nic), Ok(Path::Switch));
    nic.is_translated() && !memory.bar().is_some_and(|bar| within_switch(&bar.device))
}

impl Duty {
    /// Fails with `refusal` and all that is missing. Until an importer comes, there is no `nic`.
    pub(crate) fn check(
        self,
        memory: &Memory,
        nic: Option<&dma::Device>,
        refusal: Refusal,
    ) -> Outcome {
        let mut missing = match nic {
            Some(nic) if !nic.is_translated() => uapi::PEERMEM_MISSING_IOMMU,
            Some(nic) if !passes_iommu(nic, memory) => uapi::PEERMEM_MISSING_PATH,
            _ => 0,
        };
        // A NIC may take an IOMMU fault for a failure of the whole device.
        if !params::iommu_revoke() {
            missing |= uapi::PEERMEM_MISSING_PARAMETER;
        }
        if self == Self::Cut && !compat::HAS_IOVA_RUNS {
            missing |= uapi::PEERMEM_MISSING_KERNEL;
        }
        match missing {
            0 => Ok(()),
            _ => Err(refusal.of(missing)),
        }
    }
}
