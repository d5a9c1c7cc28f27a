// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which exports list their pages. The debug kernel hides them from every importer.

use crate::lax_importer::LaxImporter;
use crate::support::*;
use anyhow::Result;
use peermem::{Reason, Rights};
use peermem_harness::device::EDU;

for_kinds!(only_a_writable_pinned_export_lists_them: Cma, Host;
    kernels = [Distro], machines = [Standard, IommuOff], without_peer_rxe);
fn only_a_writable_pinned_export_lists_them(kind: Kind) -> Result<()> {
    let (importer, length) = (LaxImporter::load()?, 4 * MIB + 3 * PAGE);
    let memory = Memory::new(kind, length + PAGE)?;
    let (region, bytes) = (memory.region(), memory.fill(1)?);
    let pages = |dmabuf| importer.import(EDU, dmabuf)?.pages(length);
    assert_bytes(
        &pages(region.export_range_pinned(PAGE as u64, length)?)?,
        &bytes[PAGE..],
    );
    assert!(pages(region.export_range(0, length)?)?.is_empty());
    if peermem_harness::profile() == peermem_harness::Profile::Standard {
        let _guarded = Parameter::set("iommu_revoke", "Y")?;
        let reader = region.lend(Rights::READ | Rights::PIN)?;
        assert!(pages(reader.export_range_pinned(0, length)?)?.is_empty());
    }
    Ok(())
}

for_kinds!(revocation_waits_for_a_page_that_a_driver_keeps: Cma, Host;
    kernels = [Distro], without_peer_rxe);
fn revocation_waits_for_a_page_that_a_driver_keeps(kind: Kind) -> Result<()> {
    let (importer, memory) = (LaxImporter::load()?, Memory::new(kind, 2 * MIB)?);
    let (region, bytes) = (memory.region().clone(), memory.fill(1)?);
    // A reference that comes and goes must not free a page of a live region.
    let borrow = || {
        anyhow::Ok(
            importer
                .import(EDU, region.export_pinned()?)?
                .borrow_page()?,
        )
    };
    borrow()?;
    importer.return_page()?;
    Mmap::anonymous(2 * MIB)?.write(0, &vec![0xff; 2 * MIB]);
    assert_bytes(&memory.contents()?, &bytes);

    borrow()?;
    wait_until("the export is gone", || Ok(region.info()?.pinned == 0))?;
    let revoker = Pending::start(move || region.revoke())?;
    revoker.wait_until_in("msleep")?;
    assert_revoking(memory.region(), Reason::Requested)?;
    importer.return_page()?;
    revoker.join()??;
    assert_revoked(memory.region(), Reason::Requested)
}
