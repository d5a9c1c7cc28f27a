// SPDX-License-Identifier: MIT OR Apache-2.0

//! No order of letting go, and no way of dying, hurts the host or leaks.

use crate::support::*;
use anyhow::Result;
use itertools::Itertools;
use peermem::{Control, Options, Region};
use peermem_harness::guest_test;
use peermem_verbs::{Access, MemoryRegion, Remote};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

const LENGTH: usize = 4 * PAGE;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Deregister,
    Unmap,
    Close,
    CloseDmaBuf,
    Revoke,
}
use Step::*;

const RELEASES: [Step; 4] = [Deregister, Unmap, Close, CloseDmaBuf];

/// Everything that can hold a region.
struct Holders {
    id: u64,
    start: Remote,
    mr: Option<MemoryRegion>,
    map: Option<Mmap>,
    handle: Option<Region>,
    dma_buf: Option<OwnedFd>,
}

impl Holders {
    fn new(nic: &Nic, kind: Kind) -> Result<Self> {
        let region = Memory::create(kind, LENGTH, Options::default())?;
        let map = Mmap::shared(&region, 0, LENGTH)?;
        let mr = nic.register(&map, Access::READ_WRITE)?;
        Ok(Self {
            id: region.id(),
            start: mr.remote(0),
            mr: Some(mr),
            map: Some(map),
            dma_buf: Some(region.export()?),
            handle: Some(region),
        })
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Deregister => self.mr.take().expect("one such step").deregister()?,
            Unmap => self.map = None,
            Close => self.handle = None,
            CloseDmaBuf => self.dma_buf = None,
            Revoke => Control::open()?.revoke_id(self.id)?,
        }
        Ok(())
    }
}

/// Whatever has not been released yet must go on working.
fn every_order(kind: Kind) -> Result<()> {
    let nic = Nic::open()?;
    for order in RELEASES.into_iter().permutations(RELEASES.len()) {
        println!("{order:?}");
        let mut holders = Holders::new(&nic, kind)?;
        let mut traffic = Some(Traffic::start(&nic, holders.start, PAGE)?);
        for step in order {
            holders.take(step)?;
            if let Some(ended) = traffic.take_if(|_| step == Deregister) {
                ended.assert_cut_off()?;
            }
            let bytes = pattern(fastrand::u64(..), PAGE);
            if let Some(traffic) = &mut traffic {
                traffic.assert_flowing()?;
                nic.write(holders.start.at(PAGE), &bytes)?;
                assert_bytes(&nic.read(holders.start.at(PAGE), PAGE)?, &bytes);
            } else if let Some(map) = &holders.map {
                map.write(PAGE, &bytes);
            }
            if let Some(map) = &holders.map {
                assert_bytes(&map.read(PAGE, PAGE), &bytes);
            }
        }
        wait_until_idle()?;
    }
    Ok(())
}
for_kinds!(every_order: Bar, Cma, Host; nics = [Rxe, ConnectX], both_routes);

fn every_order_with_a_revoke(kind: Kind) -> Result<()> {
    let nic = Nic::open()?;
    let orders = RELEASES
        .into_iter()
        .chain([Revoke])
        .permutations(RELEASES.len() + 1);
    // After the last release there is nothing left to revoke.
    for order in orders.filter(|order| order.last() != Some(&Revoke)) {
        println!("{order:?}");
        let mut holders = Holders::new(&nic, kind)?;
        for step in order {
            holders.take(step)?;
            if let (Revoke, Some(map)) = (step, &holders.map) {
                map.assert_raises_sigbus();
            }
            if step == Revoke && holders.mr.is_some() {
                nic.assert_dead(holders.start);
            }
        }
    }
    Ok(())
}
for_kinds!(every_order_with_a_revoke: Host; nics = [Rxe, ConnectX], both_routes);

fn sigkill_after_any_steps(kind: Kind) -> Result<()> {
    for steps in RELEASES.into_iter().powerset() {
        println!("{steps:?}");
        let child = Child::spawn(|parent| {
            let nic = Nic::open()?;
            let mut holders = Holders::new(&nic, kind)?;
            let _traffic = Traffic::start(&nic, holders.start, LENGTH)?;
            steps.iter().try_for_each(|&step| holders.take(step))?;
            parent.notify_and_hang()
        })?;
        child.channel.wait()?;
        child.kill()?;
        wait_until_idle()?;
    }
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), &memory)
}
for_kinds!(sigkill_after_any_steps: Bar, Cma, Host; nics = [Rxe, ConnectX], both_routes);

#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn every_order_for_an_adopted_range() -> Result<()> {
    let nic = Nic::open()?;
    for order in [Deregister, Unmap, Close].into_iter().permutations(3) {
        println!("{order:?}");
        let memory = Memory::new(Kind::Sysfs, LENGTH)?;
        let mut handle = Some(memory.adopt()?);
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        let mut traffic = Some(Traffic::start(&nic, mr.remote(0), LENGTH)?);
        let mut mr = Some(mr);
        for step in order {
            match step {
                Deregister => drop(mr.take()),
                Unmap => memory.map.unmap(0, LENGTH)?,
                _ => drop(handle.take()),
            }
            if step == Close {
                traffic.iter_mut().try_for_each(Traffic::assert_flowing)?;
            } else if let Some(ended) = traffic.take() {
                if on_dmabuf_route() {
                    // Without an IOMMU's help, the importer hears of an unmap a moment later.
                    wait_until("the NIC has let go", || {
                        Ok(Control::open()?.module()?.mappings == 0)
                    })?;
                }
                let canary = memory.fill(fastrand::u64(..))?;
                ended.assert_cut_off()?;
                assert_bytes(&memory.contents()?, &canary);
            }
        }
        wait_until_idle()?;
    }
    Ok(())
}

#[guest_test(nics = [Rxe, ConnectX], both_routes)]
fn sigkill_with_adopted_ranges_under_traffic() -> Result<()> {
    let memory = Memory::new(Kind::Sysfs, LENGTH)?;
    for by_ioctl in [false, true] {
        let child = Child::spawn(|parent| {
            let (nic, _handle) = (Nic::open()?, by_ioctl.then(|| memory.adopt()).transpose()?);
            let mr = nic.register(&memory.map, Access::READ_WRITE)?;
            let _traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;
            parent.notify_and_hang()
        })?;
        child.channel.wait()?;
        child.kill()?;
        let canary = memory.fill(0)?;
        wait_until_idle()?;
        assert_bytes(&memory.contents()?, &canary);
    }
    Ok(())
}

fn child_never_kills_the_parents_mr(kind: Kind) -> Result<()> {
    let (nic, memory) = (Nic::open()?, Memory::new(kind, LENGTH)?);
    if kind.has_no_route() {
        return nic.assert_has_no_route(&memory);
    }
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let traffic = Traffic::start(&nic, mr.remote(0), LENGTH)?;
    in_child(|| Ok(()))?;
    in_child(|| Err(Command::new("true").exec().into()))?;
    in_child(|| Ok(memory.map.unmap(0, LENGTH)?))?;
    Child::spawn(Channel::notify_and_hang)?.kill()?;
    traffic.stop()?;
    nic.assert_reaches(mr.remote(0), &memory)
}
for_kinds!(child_never_kills_the_parents_mr: Cma, Host, Sysfs, CmaHeap, VendorBuffer; nics = [Rxe, ConnectX], both_routes);

fn last_holder_frees_what_a_killed_creator_passed_on(kind: Kind) -> Result<()> {
    let before = free_cma()?;
    let creator = Child::spawn(|parent| {
        let memory = Memory::new(kind, LENGTH)?;
        memory.fill(1)?;
        parent.send_fd(memory.region())?;
        parent.notify_and_hang()
    })?;
    let region = Region::from_fd(creator.channel.receive_fd()?)?;
    creator.channel.wait()?;
    creator.kill()?;

    let (nic, map) = (Nic::open()?, Mmap::shared(&region, 0, LENGTH)?);
    let mr = nic.register(&map, Access::REMOTE_READ)?;
    assert_bytes(&nic.read(mr.remote(0), LENGTH)?, &pattern(1, LENGTH));
    mr.deregister()?;

    // From here on, only what a child has inherited holds the region.
    let heir = Child::spawn(|parent| {
        parent.wait()?;
        assert_bytes(&map.read(0, LENGTH), &pattern(1, LENGTH));
        Ok(())
    })?;
    drop((map, region));
    assert_eq!(ram_bytes()?, LENGTH);
    heir.channel.notify()?;
    heir.join()?;
    wait_until("it is free", || {
        Ok((ram_bytes()?, free_cma()?) == (0, before))
    })
}
for_kinds!(last_holder_frees_what_a_killed_creator_passed_on: Cma, Host; nics = [Rxe, ConnectX], both_routes);

#[guest_test(without_peer_rxe)]
fn descriptor_in_flight_is_freed_with_its_socket() -> Result<()> {
    let reader = Child::spawn(Channel::notify_and_hang)?;
    reader
        .channel
        .send_fd(Memory::create(Kind::Host, LENGTH, Options::default())?)?;
    assert_eq!(Control::open()?.module()?.regions, 1);
    reader.kill()?;
    wait_until_idle()
}
