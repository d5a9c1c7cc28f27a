// SPDX-License-Identifier: MIT OR Apache-2.0

//! Regions of memory that is set aside and has no PCI device.

use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno::{EBUSY, EMEDIUMTYPE, ENXIO, EOPNOTSUPP, EPERM};
use peermem::{CacheMode, Cause, Control, Options, Region, Source};
use peermem_harness::guest_test;
use peermem_harness::protocol::reserved::CARVEOUT;
use peermem_verbs::Access;
use std::fs;
use std::os::unix::fs::MetadataExt;

const LENGTH: usize = 16 * PAGE;
/// On the machine `numa`, `memmap=` reserves 16 MiB here.
const MEMMAP: u64 = 768 << 20;
/// And `mem=` hides this.
const HIDDEN: u64 = 1992 << 20;

fn create(address: u64, length: usize) -> peermem::Result<Region> {
    Control::open()?.create_physical(address, length as u64, Options::default())
}

/// The bytes are checked through `/dev/mem`, once the region has given the cache mode back.
fn assert_serves_until_revoked(region: &Region, address: u64) -> Result<()> {
    assert_eq!(region.source(), Source::Reserved);
    let (nic, map) = (Nic::open()?, Mmap::shared(region, 0, LENGTH)?);
    let (mr, bytes) = (
        nic.register(&map, Access::READ_WRITE)?,
        pattern(fastrand::u64(..), LENGTH),
    );
    nic.write(mr.remote(0), &bytes)?;
    assert_bytes(&map.read(0, LENGTH), &bytes);
    refused(region.export_pinned(), EOPNOTSUPP, Cause::PinnedBar);
    region.revoke()?;
    nic.assert_dead(mr.remote(0));
    map.assert_raises_sigbus();
    assert_bytes(
        &Mmap::shared(open_dev_mem(0)?, address, LENGTH)?.read(0, LENGTH),
        &bytes,
    );
    Ok(())
}

#[guest_test(both_routes, machines = [Numa])]
fn memmap_is_served_and_cached() -> Result<()> {
    let region = create(MEMMAP, LENGTH)?;
    assert_eq!(region.info()?.cache, CacheMode::WriteBack);
    assert_serves_until_revoked(&region, MEMMAP)
}

#[guest_test(machines = [NonCoherent])]
fn no_map_pool_is_served_and_uncached() -> Result<()> {
    let region = create(CARVEOUT.start, LENGTH)?;
    assert_eq!(region.info()?.cache, CacheMode::Uncached);
    assert_serves_until_revoked(&region, CARVEOUT.start)
}

#[guest_test(both_routes, machines = [Numa])]
fn platform_device_is_served_unless_it_is_claimed() -> Result<()> {
    let address = format!("address={HIDDEN:#x}");
    refused(create(HIDDEN, LENGTH), ENXIO, Cause::AddressUnowned);
    let claimed = KernelModule::load("board_logic", &[&address, "claimed=1"])?;
    let _no_help = Parameter::set("claimed_bars", "Y")?;
    assert_says(
        refused(create(HIDDEN, LENGTH), EBUSY, Cause::AddressClaimed),
        &["/proc/iomem"],
    );
    drop(claimed);

    let _logic = KernelModule::load("board_logic", &[&address])?;
    refused(create(HIDDEN, MIB + PAGE), ENXIO, Cause::AddressUnowned);
    let region = create(HIDDEN, LENGTH)?;
    assert_eq!(region.info()?.cache, CacheMode::Uncached);
    assert_serves_until_revoked(&region, HIDDEN)
}

fn end_of_a_reservation_before_a_hole() -> Result<u64> {
    let text = read_text("/proc/iomem")?;
    let number = |line: &str, index| {
        let digits = line.trim().split(['-', ' ']).nth(index);
        u64::from_str_radix(digits.unwrap_or_default(), 16).unwrap_or(0)
    };
    let mut pairs = text.lines().zip(text.lines().skip(1));
    let found = pairs.find(|(line, next)| {
        let is_top = !line.starts_with(' ') && number(line, 0) > 1 << 20;
        is_top && line.ends_with("Reserved") && number(next, 0) > number(line, 1) + 1
    });
    Ok(number(found.expect(&text).0, 1) + 1)
}

#[guest_test(without_peer_rxe, machines = [Numa])]
fn has_the_guards_of_a_bar_and_never_the_kernels_ram() -> Result<()> {
    for (start, length) in [(MEMMAP - PAGE as u64, 2 * PAGE), (MEMMAP, 16 * MIB + PAGE)] {
        refused(create(start, length), EMEDIUMTYPE, Cause::AddressIsRam);
    }
    let end = end_of_a_reservation_before_a_hole()?;
    create(end - PAGE as u64, PAGE)?;
    refused(
        create(end - PAGE as u64, 2 * PAGE),
        ENXIO,
        Cause::AddressUnowned,
    );
    without_capability(CAP_SYS_RAWIO, || {
        refused(create(MEMMAP, LENGTH), EPERM, Cause::NoCapability);
        Ok(())
    })
}

#[guest_test(without_peer_rxe, machines = [Numa])]
fn command_publishes_applies_and_renews_it() -> Result<()> {
    let (_names, file) = (Names, "/tmp/reserved.toml");
    let describe = |address: u64| {
        let text =
            format!("version = 1\n[[region]]\nname = \"pool\"\nphys = \"{address:#x}:1M\"\n");
        fs::write(file, text)
    };
    let made = cli::text(&format!("create pool --phys {MEMMAP:#x}:1M"))?;
    assert_says(made, &["1 MiB of reserved"]);
    assert_eq!(fs::metadata("/dev/peermem-pool")?.mode() & 0o777, 0o600);
    describe(MEMMAP)?;
    assert_says(cli::text(&format!("apply {file}"))?, &["unchanged"]);
    describe(MEMMAP + MIB as u64)?;
    cli::fails(&format!("apply {file}"), &["differs"])?;

    Region::open("pool")?.write_at(0, b"kept")?;
    cli::text("revoke pool")?;
    assert_eq!(cli::json("renew pool")?["physical"], format!("{MEMMAP:#x}"));
    assert_eq!(
        Mmap::shared(Region::open("pool")?, 0, PAGE)?.read(0, 4),
        b"kept"
    );
    Ok(())
}
