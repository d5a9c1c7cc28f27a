// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each verb on each kind of memory, registered by plain `ibv_reg_mr`.

use crate::support::*;
use anyhow::Result;
use peermem::Control;
use peermem_harness::connectx::{Count, count};
use peermem_harness::{Series, device, guest_test, series};
use peermem_verbs::{Access, Request, Status};

const LENGTH: usize = 128 * KIB;

fn every_verb(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    if kind.has_no_route() {
        return nic.assert_has_no_route(&memory);
    }
    let mr = nic.register(&memory.map, Access::ALL)?;
    let module = Control::open()?.module()?;
    let served = match on_dmabuf_route() {
        // A heap's buffer is a dma-buf already.
        true => (0, u64::from(kind != Kind::CmaHeap)),
        false => (1, 0),
    };
    assert_eq!((module.mrs, module.dmabufs), served);
    nic.assert_reaches(mr.remote(0), &memory)?;

    let sent = memory.fill(1)?;
    assert_bytes(&nic.send(mr.local(0, LENGTH))?, &sent);
    let received = pattern(2, LENGTH);
    nic.receive(mr.local(0, LENGTH), &received)?;
    assert_bytes(&memory.contents()?, &received);
    assert_bytes(&memory.map.read(0, LENGTH), &received);

    // The memory is the initiator's too: the source of a WRITE, the destination of a READ.
    let ordinary = Mmap::anonymous(LENGTH)?;
    let other = nic.register(&ordinary, Access::READ_WRITE)?;
    let (local, remote) = (mr.local(0, LENGTH), other.remote(0));
    nic.run(Request::Write {
        from: local,
        to: remote,
    })?;
    assert_bytes(&ordinary.read(0, LENGTH), &received);
    memory.fill(3)?;
    nic.run(Request::Read {
        from: remote,
        to: local,
    })?;
    assert_bytes(&memory.contents()?, &received);

    let (offset, before) = (PAGE + 8, 40u64);
    let word = mr.remote(offset);
    memory.write(offset, &before.to_ne_bytes())?;
    // Soft-RoCE would do them with the CPU. A ConnectX reads and writes, whatever the memory.
    let after = if kind.is_bar() && !on_connectx() {
        assert_status(nic.fetch_add(word, 2), Status::REMOTE_ACCESS);
        assert_status(nic.compare_swap(word, before, 7), Status::REMOTE_ACCESS);
        before
    } else {
        assert_eq!(nic.fetch_add(word, 2)?, before);
        assert_eq!(nic.compare_swap(word, before, 5)?, 42);
        assert_eq!(nic.compare_swap(word, 42, 7)?, 42);
        7
    };
    assert_bytes(&memory.read(offset, 8)?, &after.to_ne_bytes());

    if let Some(driver) = kind.driver() {
        assert_eq!(pci::driver(device::SPARE).as_deref(), Some(driver));
    }
    Ok(mr.deregister()?)
}
for_kinds!(every_verb: Bar, Cma, Host, Sysfs, VendorBar, VendorMixedBar, VendorBuffer, VendorPages, CmaHeap, Vfio, Uio; nics = [Rxe, ConnectX], both_routes);

#[guest_test(nics = [Rxe, ConnectX], both_routes, needs = [Cma])]
fn from_cma_to_a_bar_with_no_host_memory() -> Result<()> {
    let nic = Nic::open()?;
    let (cma, bar) = (
        Memory::new(Kind::Cma, LENGTH)?,
        Memory::new(Kind::Bar, LENGTH)?,
    );
    let source = nic.register(&cma.map, Access::NONE)?;
    let target = nic.register(&bar.map, Access::READ_WRITE)?;
    let bytes = cma.fill(1)?;
    let (from, to) = (source.local(0, LENGTH), target.remote(0));
    nic.run(Request::Write { from, to })?;
    assert_bytes(&bar.contents()?, &bytes);
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX], both_routes, kernels = [Distro, Stock, Debug])]
fn ordinary_memory_never_reaches_the_module() -> Result<()> {
    let (nic, map) = (Nic::open()?, Mmap::anonymous(LENGTH)?);
    let before = Control::open()?.module()?;
    let mr = nic.register(&map, Access::ALL)?;
    let bytes = pattern(1, LENGTH);
    nic.write(mr.remote(0), &bytes)?;
    assert_bytes(&map.read(0, LENGTH), &bytes);
    let after = Control::open()?.module()?;
    assert_eq!(after.total_registrations, before.total_registrations);
    assert_eq!(after.total_refusals, before.total_refusals);
    Ok(())
}

/// The mlx5 of Linux 6.12 gives every dma-buf small pages.
#[guest_test(nics = [ConnectX], both_routes)]
fn whole_bar_takes_one_entry_of_the_nics_table() -> Result<()> {
    let length = device::BAR.size() as usize;
    let (nic, memory) = (Nic::open()?, Memory::on(Kind::Bar, device::BAR, 0, length)?);
    let (mapping, before) = (memory.region().map()?, count(Count::TableEntries)?);
    let mr = mapping.register(&nic.domain, peermem::Access::READ_WRITE)?;
    let entries = count(Count::TableEntries)?.wrapping_sub(before) as usize;
    let is_small = on_dmabuf_route() && series() < Series::Linux7_3;
    assert_eq!(entries, if is_small { length / PAGE } else { 1 });

    let bytes = pattern(fastrand::u64(..), PAGE);
    nic.write(remote(&mr).at(length - PAGE), &bytes)?;
    assert_bytes(&memory.read(length - PAGE, PAGE)?, &bytes);
    Ok(())
}
