// SPDX-License-Identifier: MIT OR Apache-2.0

//! Failures while memory is mapped for a NIC that does DMA, on both routes.

use super::Injector;
use crate::edu::{Driver, EduMr, Importer};
use crate::support::*;
use anyhow::Result;
use peermem::Control;
use peermem_harness::guest_test;

const LENGTH: usize = 2 * PAGE;

/// `register` covers all of `map`. An MR that is made in spite of a fault must be whole.
fn sweep(
    name: impl std::fmt::Debug,
    map: &Mmap,
    register: impl Fn() -> Result<EduMr>,
) -> Result<()> {
    let control = Control::open()?;
    Injector::sweep_allocations(
        name,
        || Ok(()),
        |()| register(),
        |(), mr| {
            if let Some(mr) = mr {
                assert_eq!(mr.layout()?.total_length, map.length() as u64);
                let (bytes, at) = (pattern(fastrand::u64(..), 64), map.length() - 64);
                mr.write(at, &bytes)?;
                assert_bytes(&map.read(at, bytes.len()), &bytes);
            }
            let module = control.module()?;
            assert_eq!((module.mrs, module.mappings), (0, 0));
            Ok(())
        },
    )
}

fn sweep_both_routes() -> Result<()> {
    let driver = Driver::load()?;
    let edu = driver.edu();
    let (bar, cma) = (
        Memory::new(Kind::Bar, LENGTH)?,
        Memory::new(Kind::Cma, LENGTH)?,
    );
    for (memory, importer, dmabuf) in [
        (&bar, Importer::Dynamic, bar.region().export()?),
        (&cma, Importer::Revocable, cma.region().export()?),
        (&cma, Importer::Pinned, cma.region().export_pinned()?),
    ] {
        sweep(importer, &memory.map, || {
            edu.import(importer, &dmabuf, 0, LENGTH)
        })?;
    }

    let (sysfs, map) = (Memory::new(Kind::Sysfs, PAGE)?, Mmap::anonymous(4 * PAGE)?);
    for (index, part) in [&bar, &sysfs, &cma].into_iter().enumerate() {
        map.overlay((index + 1) * PAGE, &part.file, part.file_offset, PAGE)?;
    }
    sweep(Importer::Peer, &map, || {
        edu.register_map(Importer::Peer, &map, true)
    })?;
    // No failed import may have stayed attached or pinned.
    Ok([bar, cma]
        .iter()
        .try_for_each(|memory| memory.region().revoke())?)
}

#[guest_test(kernels = [Debug])]
fn behind_an_iommu() -> Result<()> {
    sweep_both_routes()
}

#[guest_test(kernels = [Debug])]
fn of_exports_by_address() -> Result<()> {
    let (_on, driver) = (Parameter::set("iommu_revoke", "Y")?, Driver::load()?);
    for (kind, importer) in [
        (Kind::Host, Importer::Pinned),
        (Kind::Sysfs, Importer::Dynamic),
        (Kind::VendorBar, Importer::Revocable),
    ] {
        let memory = Memory::new(kind, LENGTH)?;
        sweep(kind, &memory.map, || {
            driver
                .edu()
                .import(importer, memory.map.export(0, LENGTH)?.dmabuf, 0, LENGTH)
        })?;
    }
    Ok(())
}

#[guest_test(kernels = [Debug], machines = [IommuOff], debug_on_demand)]
fn without_an_iommu() -> Result<()> {
    sweep_both_routes()
}
