// SPDX-License-Identifier: MIT OR Apache-2.0

//! The IOMMU's lazy mode, in which an ordinary unmap leaves the IOTLB to a timer.

use super::on_both_routes;
use crate::edu::{Driver, Importer};
use crate::support::*;
use anyhow::Result;
use peermem::Route;
use peermem_harness::{Arch, guest_test};

/// Runs tests of the strict machine on this one too.
macro_rules! also_lazily {
    ($($name:ident: $body:expr;)+) => {$(
        #[guest_test(machines = [IommuLazy], kernels = [Distro], without_peer_rxe)]
        fn $name() -> Result<()> {
            $body
        }
    )+};
}

also_lazily! {
    regions_are_reached: on_both_routes(super::regions_are_reached);
    mixed_mr_is_reached: super::mixed_mr_is_reached();
    revoke_unmaps: on_both_routes(super::revoke_unmaps);
    deregistration_unmaps: on_both_routes(super::deregistration_unmaps);
    revoke_waits_for_the_device: on_both_routes(super::revoke_waits_for_the_device);
    removal_unmaps: on_both_routes(super::removal_unmaps);
    munmap_of_an_adopted_range_unmaps: super::munmap_of_an_adopted_range_unmaps();
    read_only_mr_is_read_only_in_the_iommu: super::read_only_mr_is_read_only_in_the_iommu();
}

/// The trace event of a command to the IOMMU. The SMMU's driver has none, so a kprobe stands in. An
/// unmap sends it no commands but invalidations.
fn command_event() -> Result<&'static str> {
    if Arch::current() == Arch::Amd64 {
        return Ok("intel_iommu:qi_submit");
    }
    let probe = "p:smmu/iotlb_inv arm_smmu_cmdq_issue_cmdlist";
    write_text("/sys/kernel/tracing/kprobe_events", probe)?;
    Ok("smmu:iotlb_inv")
}

/// Whether `call` itself has the IOMMU invalidate its IOTLB.
fn flushes(call: impl FnOnce() -> Result<()>) -> Result<bool> {
    let trace = Trace::of_this_process(command_event()?)?;
    call()?;
    Ok(trace.events()?.iter().any(|it| it.contains("iotlb_inv")))
}

/// The timer is quicker than the device, so no DMA could show that a flush came late.
#[guest_test(machines = [IommuLazy], kernels = [Distro], without_peer_rxe)]
fn iotlb_is_flushed_before_a_revocation_returns() -> Result<()> {
    let driver = Driver::load()?;
    let ordinary = Mmap::anonymous(PAGE)?;
    let mr = driver.edu().register_map(Importer::Peer, &ordinary, true)?;
    let deregister = || {
        drop(mr);
        Ok(())
    };
    assert!(!flushes(deregister)?, "the IOMMU is not lazy");

    for kind in [Kind::Bar, Kind::Host] {
        on_both_routes(|route| {
            let memory = Memory::new(kind, PAGE)?;
            let _mr = driver.edu().register(route, &memory)?;
            assert!(flushes(|| Ok(memory.region().revoke()?))?, "{route:?}");
            Ok(())
        })?;
    }
    let adopted = Memory::new(Kind::Sysfs, PAGE)?;
    let _mr = driver.edu().register(Route::Peer, &adopted)?;
    assert!(flushes(|| Ok(adopted.map.unmap(0, PAGE)?))?);
    Ok(())
}
