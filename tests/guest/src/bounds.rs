// SPDX-License-Identifier: MIT OR Apache-2.0

//! An MR reaches exactly the bytes that were registered, at any alignment and size.

use crate::support::*;
use anyhow::Result;
use itertools::iproduct;
use peermem::Cause;
use peermem_harness::device::{BAR, HUGE};
use peermem_harness::{guest_test, host};
use peermem_verbs::{Access, Remote, Status};

const GIB: usize = 1024 * MIB;

fn just_before(place: Remote) -> Remote {
    let address = place.address - 1;
    Remote { address, ..place }
}

fn unaligned_ranges(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 4 * PAGE)?);
    let mut expected = memory.fill(0)?;
    for (offset, length) in iproduct!([0, 1, 0x400, PAGE - 1], [1, 2, 1024, PAGE, PAGE + 1]) {
        let start = PAGE + offset;
        let mr = nic.register_range(&memory.map, start, length, Access::READ_WRITE)?;
        let bytes = pattern((start * length) as u64, length);
        nic.write(mr.remote(0), &bytes)?;
        expected[start..][..length].copy_from_slice(&bytes);
        assert_bytes(&memory.contents()?, &expected);
        assert_bytes(&nic.read(mr.remote(0), length)?, &bytes);
    }
    Ok(())
}
for_kinds!(unaligned_ranges: Bar, Cma, Host, Sysfs; nics = [Rxe, ConnectX], both_routes);

fn one_byte_too_far(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, 3 * PAGE)?);
    let before = memory.fill(0)?;
    // The second MR ends inside a page, whose other bytes it must not grant.
    for (start, length) in [(0, 3 * PAGE), (PAGE + 100, 200)] {
        let mr = nic.register_range(&memory.map, start, length, Access::READ_WRITE)?;
        nic.assert_dead(mr.remote(length));
        nic.assert_dead(just_before(mr.remote(0)));
        let last = mr.remote(length - 1);
        assert_status(nic.write(last, &[1, 2]), Status::REMOTE_ACCESS);
        nic.assert_cannot_send(mr.local(length - 1, 2));
        assert_eq!(nic.read(last, 1)?, [before[start + length - 1]]);
    }
    assert_bytes(&memory.contents()?, &before);
    Ok(())
}
for_kinds!(one_byte_too_far: Bar, Cma, Host, Sysfs; nics = [Rxe, ConnectX], both_routes);

#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn one_page_in_the_middle_of_a_bar() -> Result<()> {
    let start = BAR.size() / 2 + PAGE as u64;
    let mut expected = pattern(0, 3 * PAGE);
    host::write(BAR, start - PAGE as u64, &expected)?;
    let (nic, memory) = (Nic::open()?, Memory::on(Kind::Bar, BAR, start, PAGE)?);
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    for edge in [0, PAGE - 1] {
        expected[PAGE + edge] ^= 0xff;
        nic.write(mr.remote(edge), &[expected[PAGE + edge]])?;
    }
    nic.assert_dead(mr.remote(PAGE));
    nic.assert_dead(just_before(mr.remote(0)));
    assert_bytes(&host::read(BAR, start - PAGE as u64, 3 * PAGE)?, &expected);
    Ok(())
}

fn last_byte_of_a_bar(kind: Kind) -> Result<()> {
    let memory = Memory::on(kind, BAR, BAR.size() - PAGE as u64, PAGE)?;
    let (nic, mut expected) = (Nic::open()?, memory.fill(0)?);
    let mr = nic.register_range(&memory.map, PAGE - 1, 1, Access::READ_WRITE)?;
    expected[PAGE - 1] ^= 0xff;
    nic.write(mr.remote(0), &expected[PAGE - 1..])?;
    assert_bytes(&memory.contents()?, &expected);

    let refusal = nic.refusal_of_range(&memory.map, PAGE - 1, 2, Access::READ_WRITE)?;
    assert_eq!(
        (refusal.cause, refusal.asked),
        (Cause::Unmapped, memory.map.address(PAGE))
    );
    Ok(())
}
for_kinds!(last_byte_of_a_bar: Bar, Sysfs; nics = [Rxe, ConnectX], both_routes);

fn empty_and_wrapping_ranges(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, PAGE)?);
    let to_the_top = memory.map.address(0).wrapping_neg() as usize;
    for length in [0, to_the_top - 1, to_the_top, to_the_top + 1, usize::MAX] {
        let result = nic.register_range(&memory.map, 0, length, Access::READ_WRITE);
        let errno = result.err().and_then(|error| error.errno());
        assert_eq!(errno, Some(libc::EINVAL), "length {length:#x}");
    }
    Ok(())
}
for_kinds!(empty_and_wrapping_ranges: Cma, Host, Sysfs; nics = [Rxe, ConnectX], both_routes);

/// Scatterlists count in 32 bits, signed in places.
fn gibibyte_seams(kind: Kind) -> Result<()> {
    const SPAN: usize = 2 * KIB;
    let (nic, memory) = (Nic::open()?, Memory::on(kind, HUGE, 0, 8 * GIB)?);
    let canary = pattern(0, 2 * PAGE);
    memory.write(0, &canary)?;

    let near = iproduct!([2 * GIB, 4 * GIB], [0, PAGE, 2 * PAGE]);
    for length in near.map(|(size, more)| size - PAGE + more).chain([8 * GIB]) {
        let mr = nic.register_range(&memory.map, 0, length, Access::READ_WRITE)?;
        let marks = (1..8).flat_map(|count| [count * GIB - PAGE, count * GIB]);
        let across = marks
            .filter(|&mark| mark < length)
            .map(|mark| mark - SPAN / 2);
        for start in across.chain([length - SPAN]) {
            let bytes = pattern((length ^ start) as u64, SPAN);
            nic.write(mr.remote(start), &bytes)?;
            assert_bytes(&memory.read(start, SPAN)?, &bytes);
            assert_bytes(&nic.read(mr.remote(start), SPAN)?, &bytes);
        }
        nic.assert_dead(mr.remote(length));
    }
    assert_bytes(&memory.read(0, canary.len())?, &canary);
    Ok(())
}
for_kinds!(gibibyte_seams: Bar, Sysfs; nics = [Rxe, ConnectX], both_routes, seconds = 300);
