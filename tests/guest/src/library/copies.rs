// SPDX-License-Identifier: MIT OR Apache-2.0

//! Copies through a mapping, and through a handle.

use crate::support::cli::{self, Names, assert_says};
use crate::support::*;
use anyhow::Result;
use nix::errno::Errno;
use peermem::{BarRange, CacheMode, Cause, Control, Options, Reason, Region, Rights};
use peermem_harness::{device::SPARE, guest_test};
use std::fs::{self, File};

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn copies_work_on_a_bar_at_every_alignment() -> Result<()> {
    const SLOT: usize = 64;
    let cases: Vec<_> = itertools::iproduct!(0..8, 0..=25, 0..2).collect();
    let memory = Memory::new(Kind::Bar, (2 * SLOT * cases.len()).next_multiple_of(PAGE))?;
    let (mut expected, mapping) = (memory.fill(1)?, memory.region().map()?);
    let source = pattern(2, SLOT);
    for (index, &(skew, length, source_skew)) in cases.iter().enumerate() {
        let (copied, filled) = (2 * SLOT * index + skew, (2 * index + 1) * SLOT + skew);
        assert_bytes(
            &mapping.to_vec(copied, length)?,
            &expected[copied..][..length],
        );
        let bytes = &source[source_skew..][..length];
        mapping.write(copied, bytes)?;
        expected[copied..][..length].copy_from_slice(bytes);
        mapping.fill(filled, length, 0x5a)?;
        expected[filled..][..length].fill(0x5a);
    }
    mapping.flush(0)?;
    assert_eq!(
        mapping
            .write(mapping.length() - 1, &[0; 2])
            .unwrap_err()
            .errno(),
        libc::ERANGE
    );
    assert_bytes(&memory.contents()?, &expected);
    Ok(())
}

#[guest_test(kernels = [Distro], without_peer_rxe)]
fn wide_copies_work_on_a_write_combined_bar() -> Result<()> {
    const SLOT: usize = 1024;
    let cases: Vec<_> = itertools::iproduct!(0..33, [0, 15, 16, 31, 32, 63, 100, 700]).collect();
    let length = (2 * SLOT * cases.len()).next_multiple_of(PAGE);
    let options = Options::default().cache(CacheMode::WriteCombined);
    // Other tests split sysfs mappings of the usual BAR, which Linux 6.12 then keeps uncached.
    let range = [BarRange::new(0, length as u64)];
    let region = Control::open()?.create_bar(pci::bar(SPARE), &range, options)?;
    assert_eq!(region.info()?.cache, CacheMode::WriteCombined);
    let (mut expected, mapping) = (pattern(1, length), region.map()?);
    region.write_at(0, &expected)?;
    let source = pattern(2, SLOT);
    for (index, &(skew, length)) in cases.iter().enumerate() {
        let (copied, filled) = (2 * SLOT * index + skew, (2 * index + 1) * SLOT + skew);
        assert_bytes(
            &mapping.to_vec(copied, length)?,
            &expected[copied..][..length],
        );
        mapping.write(copied, &source[1..][..length])?;
        expected[copied..][..length].copy_from_slice(&source[1..][..length]);
        mapping.fill(filled, length, 0x5a)?;
        expected[filled..][..length].fill(0x5a);
    }
    mapping.flush(0)?;
    let mut found = vec![0; length];
    region.read_at(0, &mut found)?;
    assert_bytes(&found, &expected);
    Ok(())
}

for_kinds!(handle_copies_exactly_the_range: Bar, Host; without_peer_rxe);
fn handle_copies_exactly_the_range(kind: Kind) -> Result<()> {
    let memory = Memory::new(kind, 4 * PAGE)?;
    let (mut expected, region) = (memory.fill(1)?, memory.region());
    let bytes = pattern(2, 2 * PAGE + 5);
    region.write_at(3, &bytes)?;
    expected[3..][..bytes.len()].copy_from_slice(&bytes);
    let past_the_end = region.write_at(4 * PAGE as u64 - 1, &[0; 2]);
    assert_eq!(past_the_end.unwrap_err().errno(), libc::ERANGE);
    let borrowed = region.lend(Rights::READ)?;
    refused(borrowed.write_at(0, &[0]), Errno::EACCES, Cause::NoRight);
    assert_bytes(&memory.contents()?, &expected);

    let mut found = vec![0; 4 * PAGE - 1];
    borrowed.read_at(1, &mut found)?;
    assert_bytes(&found, &expected[1..]);
    Ok(())
}

/// With a mapping's copies, this process would die of SIGBUS.
#[guest_test(without_peer_rxe)]
fn removal_under_a_copy_is_an_error() -> Result<()> {
    let _names = Names;
    type Copy = fn(&Region, &mut [u8]) -> peermem::Result<()>;
    let copies: [Copy; 2] = [
        |region, buffer| region.read_at(0, buffer),
        |region, buffer| region.write_at(0, buffer),
    ];
    for copy in copies {
        cli::text("create cam --host 4M")?;
        let (region, mut buffer) = (Region::open("cam")?, vec![0; 4 * MIB]);
        copy(&region, &mut buffer)?;
        let remover = std::thread::spawn(|| cli::text("remove cam"));
        let error = std::iter::repeat_with(|| copy(&region, &mut buffer)).find(Result::is_err);
        let refusal = refused(
            error.expect("it is endless"),
            Errno::EKEYREVOKED,
            Cause::Revoked,
        );
        assert_eq!(Reason::from_raw(refusal.asked as u32), Reason::Unpublished);
        remover.join().expect("it does not panic")?;
    }
    Ok(())
}

#[guest_test(without_peer_rxe)]
fn write_only_node_is_a_handle_that_only_writes() -> Result<()> {
    let _names = Names;
    let owner = Memory::create(Kind::Host, PAGE, Options::default())?;
    owner.publish("inbox", Default::default())?;
    let node = File::options().write(true).open("/dev/peermem-inbox")?;
    let region = Region::from_fd(node.into())?;
    assert_eq!(region.rights(), Rights::WRITE);
    assert_live(&region)?;
    region.write_at(1, b"blind")?;
    assert_eq!(owner.map()?.to_vec(0, 7)?, b"\0blind\0");
    refused(region.read_at(0, &mut [0]), Errno::EACCES, Cause::NoRight);
    assert_says(
        region.map().unwrap_err(),
        &["needs read and the handle has write"],
    );

    owner.revoke()?;
    assert_revoked(&region, Reason::Requested)?;
    assert_says(
        region.write_at(0, &[0]).unwrap_err(),
        &["was revoked because"],
    );
    Ok(())
}

/// Runs the commands as the guide prints them.
#[guest_test(kernels = [Distro], without_peer_rxe)]
fn guides_dd_recipe_loads_and_saves_a_region() -> Result<()> {
    let _names = Names;
    let recipe = crate::support::cli::recipe("guide", "\ndd ")?;
    std::env::set_current_dir("/tmp")?;
    let mut expected = pattern(fastrand::u64(..), 3 * MIB + 5);
    fs::write("input.raw", &expected)?;
    run(&["sh", "-ec", &recipe])?;
    expected.resize(8 * MIB, 0);
    assert_bytes(&fs::read("output.raw")?, &expected);
    Ok(())
}
