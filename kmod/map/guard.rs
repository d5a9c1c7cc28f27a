// SPDX-License-Identifier: GPL-2.0

//! Whether the IOMMU can enforce what a NIC's driver will not.

use super::path::{self, Path};
use crate::{
    memory::Memory,
    refusal::{Outcome, Refusal},
    sys::{compat, dma, params},
    uapi,
};

/// What an export or an attachment asks of the IOMMU.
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
    /// A mask of `enum peermem_missing`. Until an importer comes, there is no `nic`.
    pub(crate) fn missing(self, memory: &Memory, nic: Option<&dma::Device>) -> u32 {
        let on_the_way = match nic {
            Some(nic) if !nic.is_translated() => uapi::PEERMEM_MISSING_IOMMU,
            Some(nic) if !passes_iommu(nic, memory) => uapi::PEERMEM_MISSING_PATH,
            _ => 0,
        };
        match self == Self::Cut && !compat::HAS_IOVA_RUNS {
            true => on_the_way | uapi::PEERMEM_MISSING_KERNEL,
            false => on_the_way,
        }
    }

    /// Fails with `refusal` and all that is missing for an importer.
    pub(crate) fn check(
        self,
        memory: &Memory,
        nic: Option<&dma::Device>,
        refusal: Refusal,
    ) -> Outcome {
        let mut missing = self.missing(memory, nic);
        // A NIC may take an IOMMU fault for a failure of the whole device.
        if !params::iommu_revoke() {
            missing |= uapi::PEERMEM_MISSING_PARAMETER;
        }
        match missing {
            0 => Ok(()),
            _ => Err(refusal.of(missing)),
        }
    }
}
