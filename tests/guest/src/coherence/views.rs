// SPDX-License-Identifier: MIT OR Apache-2.0

//! RAM that the CPU does not cache, and the reserved memory of a device tree.

use super::{Handover::ForDevice, LENGTH, Syncs};
use crate::edu::{Driver, Importer, assert_refused};
use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::{Context, Result};
use nix::errno::Errno::*;
use peermem::{CacheMode, Cause, Control, Options, Region, Source};
use peermem_harness::guest_test;
use peermem_harness::protocol::reserved::{CARVEOUT, FRAMES};
use peermem_verbs::Access;

/// Bytes go in by `edu` and out by soft-RoCE, and the other way round.
fn assert_shared(driver: &Driver, map: &Mmap) -> Result<()> {
    let (nic, bytes) = (Nic::open()?, pattern(fastrand::u64(..), 200));
    let by_edu = driver.edu().register_map(Importer::Peer, map, true)?;
    let by_rxe = nic.register(map, Access::READ_WRITE)?;
    by_edu.write(PAGE - 99, &bytes)?;
    assert_bytes(&map.read(PAGE - 99, 200), &bytes);
    assert_bytes(&nic.read(by_rxe.remote(PAGE - 99), 200)?, &bytes);
    nic.write(by_rxe.remote(3), &bytes)?;
    assert_bytes(&by_edu.read(3, 200)?, &bytes);
    Ok(())
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn uncached_views_are_cleaned_once_and_never_again() -> Result<()> {
    let driver = Driver::load()?;
    for (kind, mode) in itertools::iproduct!(
        [Kind::Cma, Kind::Host],
        [CacheMode::WriteCombined, CacheMode::Uncached]
    ) {
        let create = || Memory::create(kind, LENGTH, Options::default().cache(mode));
        let (region, syncs) = Syncs::during(create)?;
        let region = region?;
        let info = region.info()?;
        assert_eq!((info.cache, info.extents), (mode, 1));
        let start = info.physical.context("root sees addresses")?;
        assert_eq!(syncs.from(start)?, [ForDevice(0..LENGTH)]);

        let (shared, syncs) = Syncs::during(|| {
            let mut bytes = vec![1; LENGTH];
            region.read_at(0, &mut bytes)?;
            assert_bytes(&bytes, &[0; LENGTH]);
            assert_shared(&driver, &Mmap::shared(&region, 0, LENGTH)?)
        })?;
        shared?;
        assert_eq!(syncs.from(0)?, []);
    }
    Ok(())
}

#[guest_test(kernels = [Distro])]
fn coherent_devices_get_only_cached_ram() -> Result<()> {
    let options = Options::default().cache(CacheMode::WriteCombined);
    let region = Control::open()?.create_host(LENGTH as u64, options);
    if cfg!(target_arch = "x86_64") {
        refused(region, EOPNOTSUPP, Cause::NoUncachedRam);
    } else {
        let (driver, map) = (Driver::load()?, Mmap::shared(region?, 0, LENGTH)?);
        let result = driver.edu().register_map(Importer::Peer, &map, true);
        assert_refused(result, EHOSTUNREACH, Cause::UncachedView);
    }
    Ok(())
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn administrator_names_a_pool_of_the_device_tree() -> Result<()> {
    let (driver, _names, pool) = (Driver::load()?, Names, FRAMES.node());
    let create =
        |name, length| format!("create {name} --cma {length} --cma-area {pool} --cache wc");
    cli::text(&create("cam", FRAMES.length))?;
    let region = Region::open("cam")?;
    assert_eq!(region.info()?.physical, Some(FRAMES.start));
    assert_shared(&driver, &Mmap::shared(&region, 0, LENGTH)?)?;
    // The default area has room.
    cli::fails(&create("more", LENGTH as u64), &["no free run"])?;

    cli::text("revoke cam")?;
    cli::text("renew cam")?;
    let info = Region::open("cam")?.info()?;
    assert_eq!(
        (info.physical, info.cache),
        (Some(FRAMES.start), CacheMode::WriteCombined)
    );
    Ok(())
}

#[guest_test(machines = [NonCoherent], kernels = [Distro])]
fn carveout_is_no_pool_but_can_be_adopted() -> Result<()> {
    let (driver, _adopt_ram) = (Driver::load()?, Parameter::set("adopt_ram", "Y")?);
    let options = Options::default().cma_area(&CARVEOUT.node());
    let region = Control::open()?.create_cma(LENGTH as u64, options);
    assert_says(refused(region, ENOMEDIUM, Cause::NoCmaArea), &["reusable"]);

    let map = Mmap::shared(open_dev_mem(libc::O_SYNC)?, CARVEOUT.start, LENGTH)?;
    assert_shared(&driver, &map)?;
    assert_eq!(map.adopt(0, LENGTH)?.source(), Source::AdoptedOther);
    Ok(())
}
