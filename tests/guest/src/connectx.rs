// SPDX-License-Identifier: MIT OR Apache-2.0

//! The emulated ConnectX itself: that it enforces and counts what other tests rely on.

mod programs;

use crate::support::*;
use anyhow::Result;
use peermem_harness::connectx::{Count, Frozen, Order, count, order, revive};
use peermem_harness::device::CONNECTX;
use peermem_harness::{guest_test, nic};
use peermem_verbs::{Access, Buffer, Loopback, Remote, Request, Status};
use std::os::unix::fs::FileExt;
use std::time::Duration;

/// Several slices, the last of which is short.
const LENGTH: usize = 100 * KIB + 1;

fn open() -> Result<Nic> {
    Ok(Nic::open_named(nic().device_name())?)
}

/// How much a count grows during `work`.
fn growth(of: Count, work: impl FnOnce() -> Result<()>) -> Result<u32> {
    let before = count(of)?;
    work()?;
    Ok(count(of)?.wrapping_sub(before))
}

fn assert_moves_bytes(nic: &Nic) -> Result<()> {
    let (buffer, bytes) = (
        Buffer::new(&nic.domain, LENGTH + 7)?,
        pattern(fastrand::u64(..), LENGTH),
    );
    nic.write(buffer.remote(7), &bytes)?;
    assert_bytes(&buffer.read(7, LENGTH), &bytes);
    assert_bytes(&nic.read(buffer.remote(7), LENGTH)?, &bytes);
    assert_bytes(&nic.send(buffer.local(7, LENGTH))?, &bytes);
    Ok(())
}

/// A WRITE of [`LENGTH`] bytes that is ready to be posted.
struct Write {
    pair: Loopback,
    buffer: Buffer,
}

impl Write {
    fn new(nic: &Nic) -> Result<Self> {
        let buffer = Buffer::new(&nic.domain, 2 * LENGTH)?;
        buffer.write(0, &pattern(1, LENGTH));
        Ok(Self {
            pair: Loopback::new(&nic.domain, &nic.port, 1)?,
            buffer,
        })
    }

    fn post(&self) -> Result<()> {
        let (from, to) = (self.buffer.local(0, LENGTH), self.buffer.remote(LENGTH));
        Ok(self.pair.initiator.post(0, Request::Write { from, to })?)
    }

    fn assert_stands_still(&self) -> Result<()> {
        std::thread::sleep(Duration::from_millis(500));
        assert!(self.pair.initiator.sends().poll()?.is_none());
        assert_bytes(&self.buffer.read(LENGTH, LENGTH), &[0; LENGTH]);
        Ok(())
    }
}

#[guest_test(nics = [ConnectX], kernels = [Distro, Stock, Debug])]
fn card_is_the_only_nic_and_does_every_verb() -> Result<()> {
    assert_eq!(run(&["ls", "/sys/class/infiniband"])?, "mlx5_0\n");
    let nic = open()?;
    let moved = growth(Count::Bytes, || assert_moves_bytes(&nic))?;
    assert!(moved as usize >= 6 * LENGTH, "{moved} bytes");

    let word = Buffer::new(&nic.domain, 8)?;
    assert_eq!(nic.fetch_add(word.remote(0), 5)?, 0);
    assert_eq!(nic.compare_swap(word.remote(0), 4, 9)?, 5);
    assert_eq!(nic.compare_swap(word.remote(0), 5, 9)?, 5);
    assert_eq!(nic.send(word.local(0, 8))?, 9u64.to_ne_bytes());
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn card_checks_each_part_of_a_key() -> Result<()> {
    let (nic, other_domain, map) = (open()?, open()?, Mmap::anonymous(LENGTH)?);
    let mr = nic.register(&map, Access::ALL)?;
    let start = mr.remote(0);
    assert_status(nic.write(start.at(1), &[1; LENGTH]), Status::REMOTE_ACCESS);
    nic.assert_dead(Remote {
        address: start.address - 1,
        ..start
    });
    nic.assert_dead(Remote {
        key: start.key ^ 1,
        ..start
    });
    other_domain.assert_dead(start);
    assert_status(
        nic.fetch_add(start.at(4), 1),
        Status::REMOTE_INVALID_REQUEST,
    );
    assert_bytes(&nic.read(start, LENGTH)?, &[0; LENGTH]);
    mr.deregister()?;
    nic.assert_dead(start);

    let read_only = nic.register(&map, Access::REMOTE_READ)?;
    assert_status(nic.write(read_only.remote(0), &[1]), Status::REMOTE_ACCESS);
    assert_bytes(&nic.read(read_only.remote(0), LENGTH)?, &[0; LENGTH]);
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn firmware_refuses_a_transition_from_the_wrong_state() -> Result<()> {
    let nic = open()?;
    let pair = Loopback::new(&nic.domain, &nic.port, 1)?;
    let buffer = Buffer::new(&nic.domain, 1)?;
    let (from, to) = (buffer.local(0, 1), buffer.remote(0).at(1));
    assert_status(
        pair.initiator.run(Request::Write { from, to }, PATIENCE),
        Status::REMOTE_ACCESS,
    );
    // The driver still takes the pair to be ready, so only the firmware can refuse.
    let refused = growth(Count::RefusedCommands, || {
        // SAFETY: The structure holds only integers, and the pair is live.
        let code = unsafe {
            let mut attributes: rdma_sys::ibv_qp_attr = std::mem::zeroed();
            let mask = rdma_sys::ibv_qp_attr_mask::IBV_QP_MIN_RNR_TIMER;
            rdma_sys::ibv_modify_qp(pair.initiator.as_raw(), &mut attributes, mask.0 as i32)
        };
        assert_eq!(code, nix::libc::EINVAL);
        Ok(())
    })?;
    assert_eq!(refused, 1);
    Ok(())
}

/// The peer route frees the key. On the other the driver empties its table, and is asked for a page.
#[guest_test(nics = [ConnectX], both_routes)]
fn revoke_shows_in_the_counts() -> Result<()> {
    let (nic, memory) = (open()?, Memory::new(Kind::Bar, MIB)?);
    let before = count(Count::TableEntries)?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    let entries = count(Count::TableEntries)?.wrapping_sub(before);
    assert!((entries as usize) << count(Count::PageShift)? >= MIB);
    nic.assert_reaches(mr.remote(0), &memory)?;

    let refused = count(Count::RefusedDma)?;
    assert!(growth(Count::KeyChanges, || Ok(memory.region().revoke()?))? > 0);
    let faults = growth(Count::Faults, || {
        nic.assert_dead(mr.remote(0));
        assert_status(nic.send(mr.local(0, PAGE)), Status::LOCAL_PROTECTION);
        Ok(())
    })?;
    assert_eq!(faults, if on_dmabuf_route() { 3 } else { 0 });
    assert_eq!(count(Count::RefusedDma)?, refused);
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn frozen_card_loses_nothing() -> Result<()> {
    let write = Write::new(&open()?)?;
    let frozen = Frozen::new()?;
    write.post()?;
    write.assert_stands_still()?;
    drop(frozen);
    write.pair.initiator.sends().wait(PATIENCE)?.ok()?;
    assert_bytes(&write.buffer.read(LENGTH, LENGTH), &pattern(1, LENGTH));
    Ok(())
}

#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn refused_dma_is_counted() -> Result<()> {
    const COMMAND: u64 = 4;
    const BUS_MASTER: u8 = 4;
    let (write, before) = (Write::new(&open()?)?, count(Count::RefusedDma)?);
    let (config, mut command) = (pci::open(CONNECTX, "config")?, [0]);
    config.read_exact_at(&mut command, COMMAND)?;
    config.write_all_at(&[command[0] & !BUS_MASTER], COMMAND)?;
    write.post()?;
    wait_until("the card tries", || Ok(count(Count::RefusedDma)? != before))?;
    write.assert_stands_still()?;
    revive()
}

#[guest_test(nics = [ConnectX], kernels = [Stock, Debug])]
fn dead_card_does_nothing_until_it_is_revived() -> Result<()> {
    let write = Write::new(&open()?)?;
    order(Order::Kill)?;
    write.post()?;
    write.assert_stands_still()?;
    revive()?;
    assert_moves_bytes(&open()?)
}

#[guest_test(nics = [ConnectX], kernels = [Stock])]
fn driver_recovers_from_a_reset() -> Result<()> {
    let recoveries = || {
        anyhow::Ok(
            run(&["dmesg"])?
                .matches("health recovery succeeded")
                .count(),
        )
    };
    let before = recoveries()?;
    order(Order::Reset)?;
    wait_until("the driver has recovered", || Ok(recoveries()? > before))?;
    assert_moves_bytes(&open()?)?;
    // The driver would not recover by itself again for some minutes.
    revive()
}
