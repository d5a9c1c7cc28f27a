// SPDX-License-Identifier: GPL-2.0

//! The module parameters. They are declared in C, as Rust's cannot be changed through sysfs.

use super::shim;

macro_rules! parameters {
    ($($name:ident: $type:ty = $read:ident;)*) => {$(
        pub(crate) fn $name() -> $type {
            // SAFETY: No requirements.
            unsafe { shim::$read() }
        }
    )*};
}

parameters! {
    adopt_bars: bool = shim_adopt_bars;
    adopt_ram: bool = shim_adopt_ram;
    claimed_bars: bool = shim_claimed_bars;
    iommu_revoke: bool = shim_iommu_revoke;
    trust_p2p: bool = shim_trust_p2p;
    trust_rereg: bool = shim_trust_rereg;
    cma_quota_mib: u32 = shim_cma_quota_mib;
    cma_share_percent: u32 = shim_cma_share_percent;
    host_share_percent: u32 = shim_host_share_percent;
    host_quota_mib: u32 = shim_host_quota_mib;
    max_regions: u32 = shim_max_regions;
}
