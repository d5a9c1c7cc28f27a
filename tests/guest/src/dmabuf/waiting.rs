// SPDX-License-Identifier: MIT OR Apache-2.0

//! A revoke stops every user first. Then it waits, but only for devices that still have a mapping.

use super::{LENGTH, vgem::Vgem};
use crate::edu::{Driver, Importer};
use crate::lax_importer::{Identity, LaxImporter};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Control, Reason, Region, Rights};
use peermem_harness::device::E1000E;
use peermem_harness::guest_test;
use peermem_verbs::Access;

const FENCE_WAIT: &str = "dma_resv_wait_timeout";

fn start_revoke(region: &Region) -> Result<Pending<peermem::Result<()>>> {
    let region = region.clone();
    Pending::start(move || region.revoke())
}

// The debug kernel has no vgem.
#[guest_test(kernels = [Distro])]
fn borrowers_fence_delays_nothing() -> Result<()> {
    let (vgem, driver, importer) = (Vgem::load()?, Driver::load()?, LaxImporter::load()?);
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, LENGTH)?);
    let lent = memory.region().lend(Rights::READ | Rights::WRITE)?;
    // The MR is younger than one dma-buf and older than the others.
    let unused = lent.export()?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let (attached, mapped) = (lent.export()?, lent.export()?);
    let _idle = importer.attach(Identity::Function(E1000E), &attached)?;
    let prompt = driver.edu().import(Importer::Dynamic, &mapped, 0, LENGTH)?;
    let traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;

    let fence = vgem.fence(&[&unused, &attached, &mapped])?;
    memory.region().revoke()?;
    assert!(!fence.is_signalled()?, "the revoke outlasted the fence");
    assert_revoked(memory.region(), Reason::Requested)?;
    traffic.assert_cut_off()?;
    prompt.assert_revoked();
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn fence_counts_while_a_device_has_a_mapping() -> Result<()> {
    let (vgem, importer) = (Vgem::load()?, LaxImporter::load()?);
    let (nic, memory) = (Nic::open()?, Memory::new(Kind::Host, LENGTH)?);
    let dmabuf = memory.region().export()?;
    let slow = importer.import(E1000E, &dmabuf)?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)?;

    let fence = vgem.fence(&[&dmabuf])?;
    let revoke = start_revoke(memory.region())?;
    revoke.wait_until_in(FENCE_WAIT)?;
    assert_eq!(slow.invalidations()?, 1);
    nic.assert_dead(mr.remote(0));
    memory.map.assert_raises_sigbus();
    assert!(!fence.is_signalled()?, "the fence expired too soon to tell");

    vgem.signal(&fence)?;
    wait_until("the fence is passed", || Ok(!revoke.is_in(FENCE_WAIT)))?;
    assert_revoking(memory.region(), Reason::Requested)?;
    slow.unmap()?;
    revoke.join()??;
    assert_revoked(memory.region(), Reason::Requested)
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn fence_stops_counting_when_the_device_unmaps() -> Result<()> {
    let (vgem, importer) = (Vgem::load()?, LaxImporter::load()?);
    let memory = Memory::new(Kind::Host, LENGTH)?;
    let dmabuf = memory.region().export()?;
    let slow = importer.import(E1000E, &dmabuf)?;

    let fence = vgem.fence(&[&dmabuf])?;
    let revoke = start_revoke(memory.region())?;
    revoke.wait_until_in(FENCE_WAIT)?;
    slow.unmap()?;
    revoke.join()??;
    assert!(!fence.is_signalled()?, "the revoke outlasted the fence");
    assert_revoked(memory.region(), Reason::Requested)
}

fn late_importer_keeps_no_other_user_going(kind: Kind) -> Result<()> {
    let (driver, importer) = (Driver::load()?, LaxImporter::load()?);
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let region = memory.region();
    // The slow importers are the oldest user and the youngest.
    let first = importer.import(E1000E, region.export()?)?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let prompt = driver
        .edu()
        .import(Importer::Dynamic, region.export()?, 0, LENGTH)?;
    let last = importer.import(E1000E, region.export()?)?;
    let traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;
    memory.map.write(0, &[1]);

    let revokes = [start_revoke(region)?, start_revoke(region)?];
    first.wait_for_invalidation()?;
    last.wait_for_invalidation()?;
    traffic.assert_cut_off()?;
    wait_until("the prompt importer stops", || Ok(prompt.layout().is_err()))?;
    prompt.assert_revoked();
    wait_until("the mapping is gone", || {
        Ok(memory.map.load_signal(0).is_some())
    })?;

    let held = if kind == Kind::Host { LENGTH as u64 } else { 0 };
    for slow in [&first, &last] {
        nic.assert_dead(mr.remote(0));
        memory.map.assert_raises_sigbus();
        assert_revoking(region, Reason::Requested)?;
        assert_eq!(Control::open()?.module()?.host_bytes, held);
        assert!(!revokes.iter().any(Pending::has_returned));
        slow.unmap()?;
        assert_eq!(slow.map(), Err(Errno::ENODEV));
    }
    for revoke in revokes {
        revoke.join()??;
    }
    assert_eq!(Control::open()?.module()?.host_bytes, 0);
    assert_revoked(region, Reason::Requested)
}
for_kinds!(late_importer_keeps_no_other_user_going: Bar, Host);
