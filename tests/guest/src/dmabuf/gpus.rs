// SPDX-License-Identifier: MIT OR Apache-2.0

//! GPUs and accelerators offer to be invalidated but do not let go, so they count as pinning.

use super::LENGTH;
use crate::edu::assert_refused;
use crate::lax_importer::{Identity, LaxImporter};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{Cause, Options, Reason};
use peermem_harness::device::{DISPLAY, E1000E, SPARE};
use peermem_harness::guest_test;

/// Each with its PCI base class.
const GPUS: [(Identity, u64); 3] = [
    (Identity::Function(DISPLAY), 0x03),
    (Identity::ChildOf(DISPLAY), 0x03),
    (Identity::Reclassed(SPARE, 0x12), 0x12),
];

fn need_a_pinned_export(kind: Kind) -> Result<()> {
    let importer = LaxImporter::load()?;
    let region = Memory::create(kind, LENGTH, Options::default())?;
    let dmabuf = region.export()?;
    for (gpu, class) in GPUS {
        let result = importer.attach(gpu, &dmabuf);
        let refusal = assert_refused(result, Errno::EOPNOTSUPP, Cause::ImporterIsGpu);
        assert_eq!(refusal.asked, class, "{gpu:?}");
        if !kind.is_bar() {
            importer.attach(gpu, region.export_pinned()?)?;
        }
    }
    // Only the class was at fault.
    for other in [Identity::Function(E1000E), Identity::ChildOf(E1000E)] {
        importer.attach(other, &dmabuf)?;
    }
    region.revoke()?;
    assert_revoked(&region, Reason::Requested)
}
for_kinds!(need_a_pinned_export: Bar, Host; kernels = [Distro, Stock, Debug], without_peer_rxe);

#[guest_test(kernels = [Distro, Stock, Debug], without_peer_rxe)]
fn are_never_invalidated_or_waited_for() -> Result<()> {
    let importer = LaxImporter::load()?;
    let region = Memory::create(Kind::Host, LENGTH, Options::default())?;
    let dmabuf = region.export_pinned()?;
    let mapped = importer.import(DISPLAY, &dmabuf)?;
    let accelerator = importer.attach(Identity::Reclassed(SPARE, 0x12), &dmabuf)?;
    let nic = importer.import(E1000E, &dmabuf)?;
    drop(dmabuf);
    refused(region.revoke(), Errno::EBUSY, Cause::Pinned);
    assert_eq!(nic.invalidations()?, 0);

    let handle = region.clone();
    let force = Pending::start(move || raw::force_revoke(handle))?;
    nic.wait_for_invalidation()?;
    assert!(!force.has_returned(), "it did not wait for the NIC");
    nic.unmap()?;
    let left = force.join()??.expect("the dma-buf is open");
    assert_eq!((left.asked, left.limit), (1, 1));
    assert_eq!(nic.invalidations()?, 1);
    assert_eq!(mapped.invalidations()? + accelerator.invalidations()?, 0);
    assert_eq!(accelerator.map(), Err(Errno::ENODEV));

    drop((accelerator, nic));
    assert_revoking(&region, Reason::Requested)?;
    drop(mapped);
    assert_revoked_soon(&region, Reason::Requested)
}
