// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a kernel has no means for is reported, and refused by name. Each test runs on every series,
//! and expects the feature to work where the means exist.

use crate::edu::{Driver, Importer, assert_refused};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags};
use peermem::sys::*;
use peermem::{Cause, Control, Options, Reason, Route};
use peermem_harness::{Means, Profile, guest_test, has, profile};

fn module() -> Result<peermem_get_module> {
    let argument = peermem_get_module::default();
    Ok(call(Control::open()?, PEERMEM_GET_MODULE, argument, "ask")?)
}

fn reports_feature(feature: u32) -> Result<bool> {
    Ok(module()?.out_features & u64::from(feature) != 0)
}

/// `bit`, if the kernel lacks `means`.
fn unless(means: Means, bit: u32) -> u64 {
    if has(means) { 0 } else { bit.into() }
}

#[guest_test(without_peer_rxe)]
fn lacks_are_reported() -> Result<()> {
    let expected = unless(Means::Cma, PEERMEM_LACKS_CMA)
        | unless(Means::P2pCheck, PEERMEM_LACKS_P2P_CHECK)
        | unless(Means::IovaRun, PEERMEM_LACKS_IOVA_RUN)
        | unless(Means::PinnedRevocable, PEERMEM_LACKS_PINNED_REVOKE)
        | unless(Means::ReregGuard, PEERMEM_LACKS_REREG_GUARD);
    assert_eq!(module()?.out_lacks, expected);
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn ordinary_pages_never_pass_for_cma() -> Result<()> {
    assert_eq!(reports_feature(PEERMEM_FEATURE_CMA)?, has(Means::Cma));
    let before = free_cma()?;
    let result = Control::open()?.create_cma(PAGE as u64, Options::default());
    if has(Means::Cma) {
        let _region = result?;
        // The DMA API takes no single page from CMA.
        let pages = if has(Means::CmaAllocator) { 1 } else { 2 };
        assert_eq!(free_cma()?, before - pages * PAGE as u64);
    } else {
        let refusal = refused(result, Errno::ENOMEDIUM, Cause::NoCma);
        assert_eq!(refusal.asked, u64::from(PEERMEM_LACKS_CMA));
    }
    Ok(())
}

/// Without the means, the module cannot tell irdma's way of pinning from efa's.
#[guest_test(without_peer_rxe)]
fn importer_that_pins_is_revoked_or_needs_a_pinned_export() -> Result<()> {
    let (driver, memory) = (Driver::load()?, Memory::new(Kind::Host, 2 * PAGE)?);
    let region = memory.region();
    let import = |importer, dmabuf| driver.edu().import(importer, dmabuf, 0, 2 * PAGE);
    // The RDMA core of 6.1 offers only efa's.
    let importer = match has(Means::PeerRxe) {
        true => Importer::Revocable,
        false => Importer::Pinned,
    };
    let plain = import(importer, region.export()?);
    let pinned = import(importer, region.export_pinned()?)?;
    if has(Means::PinnedRevocable) {
        let plain = plain?;
        raw::force_revoke(region)?;
        [plain, pinned].iter().for_each(|mr| mr.assert_revoked());
    } else {
        assert_refused(plain, Errno::EOPNOTSUPP, Cause::ImporterNotRevocable);
        pinned.assert_reaches(Kind::Host, &memory, 100)?;
        let left = raw::force_revoke(region)?.expect("the dma-buf is open");
        assert_eq!((left.asked, left.limit), (1, 1));
        pinned.write(0, b"it was never told")?;
        drop(pinned);
    }
    assert_revoked_soon(region, Reason::Requested)
}

/// On Linux 7.0 every NIC that pins looks like irdma until it has pinned.
#[guest_test(needs = [IovaRun])]
fn importer_that_pins_after_attaching_is_stopped_with_iommu_revoke() -> Result<()> {
    let (_on, driver) = (Parameter::set("iommu_revoke", "Y")?, Driver::load()?);
    let memory = Memory::new(Kind::Bar, 2 * PAGE)?;
    let dmabuf = memory.region().export()?;
    let mr = driver
        .edu()
        .import(Importer::Revocable, dmabuf, 0, 2 * PAGE)?;
    mr.assert_reaches(Kind::Bar, &memory, 100)?;
    let address = mr.layout()?.first_address;
    memory.region().revoke()?;
    driver.edu().assert_faults(address)?;
    assert_eq!(mr.layout().is_err(), has(Means::PinnedRevocable), "told");
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn scattered_memory_is_reached_with_or_without_one_run() -> Result<()> {
    let ranges = [9, 1, 4].map(|page| peermem::BarRange::new((page * PAGE) as u64, PAGE as u64));
    let bar = pci::bar(peermem_harness::device::BAR);
    let region = Control::open()?.create_bar(bar, &ranges, Options::default())?;
    let (driver, map) = (Driver::load()?, Mmap::shared(&region, 0, 3 * PAGE)?);
    let mr = driver.edu().register_map(Importer::Peer, &map, true)?;
    let layout = mr.layout()?;
    assert_eq!(layout.entries, if has(Means::IovaRun) { 1 } else { 3 });
    for seam in [PAGE, 2 * PAGE] {
        let bytes = pattern(fastrand::u64(..), 200);
        mr.write(seam - 100, &bytes)?;
        assert_bytes(&map.read(seam - 100, 200), &bytes);
    }
    region.revoke()?;
    for address in [layout.first_address, layout.highest_address - 7] {
        driver.edu().assert_faults(address)?;
    }
    Ok(())
}

#[guest_test(machines = [NoP2p], kernels = [Distro], without_peer_rxe)]
fn trust_p2p_vouches_for_the_host_bridge() -> Result<()> {
    let (driver, far) = (Driver::load()?, Memory::new(Kind::Bar, 2 * PAGE)?);
    for route in [Route::Peer, Route::DmaBuf] {
        assert!(!reports_feature(PEERMEM_FEATURE_TRUST_P2P)?);
        let result = driver.edu().register(route, &far);
        let refusal = assert_refused(result, Errno::EHOSTUNREACH, Cause::Topology);
        assert_eq!(
            refusal.asked,
            unless(Means::P2pCheck, PEERMEM_LACKS_P2P_CHECK)
        );
        cli::assert_says(refusal, &["trust_p2p", "peermem selftest"]);

        let _trust = Parameter::set("trust_p2p", "Y")?;
        assert!(reports_feature(PEERMEM_FEATURE_TRUST_P2P)?);
        let mr = driver.edu().register(route, &far)?;
        mr.assert_reaches(Kind::Bar, &far, 100)?;
    }
    Ok(())
}

/// The standard machine's CPU is one that the kernel's own check accepts.
#[guest_test(without_peer_rxe)]
fn only_the_kernel_vouches_for_a_host_bridge_unasked() -> Result<()> {
    let (driver, far) = (Driver::load()?, Memory::new(Kind::Bar, 2 * PAGE)?);
    let _default = Parameter::set("trust_p2p", "N")?;
    let result = driver.edu().register(Route::Peer, &far);
    if has(Means::P2pCheck) {
        return result?.assert_reaches(Kind::Bar, &far, 100);
    }
    assert_refused(result, Errno::EHOSTUNREACH, Cause::Topology);
    Ok(())
}

#[guest_test(machines = [Standard, IommuOff, IommuPassthrough], kernels = [Distro], without_peer_rxe)]
fn read_only_memory_needs_a_guard_an_iommu_or_trust_rereg() -> Result<()> {
    let driver = Driver::load()?;
    let guarded = has(Means::ReregGuard) || profile() == Profile::Standard;
    for kind in [Kind::Host, Kind::Sysfs] {
        let memory = Memory::new(kind, PAGE)?;
        let (bytes, protection) = (memory.fill(0)?, ProtFlags::PROT_READ);
        let (file, offset) = (&memory.file, memory.file_offset);
        let map = Mmap::new(file, offset, PAGE, protection, MapFlags::MAP_SHARED)?;
        let register = |map, writable| driver.edu().register_map(Importer::Peer, map, writable);

        assert!(!reports_feature(PEERMEM_FEATURE_TRUST_REREG)?);
        if guarded {
            assert_bytes(&register(&map, false)?.read(0, PAGE)?, &bytes);
        } else {
            let cause = Cause::from_raw(PEERMEM_REFUSAL_READ_ONLY_UNGUARDED);
            let refusal = assert_refused(register(&map, false), Errno::EFAULT, cause);
            assert_eq!(refusal.asked, map.address(0));
            cli::assert_says(refusal, &["trust_rereg"]);
        }
        // A rereg could add nothing that this mapping does not allow.
        register(&memory.map, false)?;

        let _trust = Parameter::set("trust_rereg", "Y")?;
        assert!(reports_feature(PEERMEM_FEATURE_TRUST_REREG)?);
        assert_bytes(&register(&map, false)?.read(0, PAGE)?, &bytes);
        assert_refused(register(&map, true), Errno::EFAULT, Cause::ReadOnly);
    }
    Ok(())
}
