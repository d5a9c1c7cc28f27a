// SPDX-License-Identifier: MIT OR Apache-2.0

//! The ConnectX freezes, dies or is reset in the middle of a transfer or of a revocation.

use crate::support::*;
use anyhow::{Result, bail};
use peermem::{Control, Reason};
use peermem_harness::connectx::{Count, Frozen, Order, count, order, revive};
use peermem_harness::guest_test;
use peermem_verbs::{Access, MemoryRegion, Remote};
use std::thread;
use std::time::{Duration, Instant};

const LENGTH: usize = MIB;
/// The driver has a key to change for each, so that a revocation can be caught between two.
const IDLE_MRS: u32 = 32;
/// Where the driver waits for the card to change a key.
const KEY_CHANGE: &str = "mlx5r_umr";

/// A BAR region that a peer is writing to.
struct Busy {
    traffic: Traffic,
    mrs: Vec<MemoryRegion>,
    memory: Memory,
    /// The same bytes, by a mapping that outlives the region.
    witness: Memory,
}

/// A revocation on a thread of its own.
type Revoking = Pending<peermem::Result<()>>;

impl Busy {
    fn new(nic: &Nic, idle_mrs: u32) -> Result<Self> {
        let memory = Memory::new(Kind::Bar, LENGTH)?;
        let mut mrs = vec![nic.register(&memory.map, Access::READ_WRITE)?];
        for _ in 0..idle_mrs {
            mrs.push(nic.register_range(&memory.map, 0, PAGE, Access::READ_WRITE)?);
        }
        Ok(Self {
            traffic: Traffic::start(nic, mrs[0].remote(0), LENGTH)?,
            mrs,
            memory,
            witness: Memory::new(Kind::Sysfs, LENGTH)?,
        })
    }

    fn frozen_in_mid_transfer(nic: &Nic) -> Result<(Self, Frozen)> {
        let (mut this, start) = (Self::new(nic, 0)?, Instant::now());
        while start.elapsed() < PATIENCE {
            let frozen = Frozen::new()?;
            if this.traffic.is_in_mid_message(&this.glimpse()) {
                return Ok((this, frozen));
            }
            drop(frozen);
            this.traffic.assert_flowing()?;
        }
        bail!("the card never froze in the middle of a message")
    }

    /// Some of the MRs are dead by then, and the revocation waits for the card to kill the next.
    fn frozen_in_mid_revoke(nic: &Nic) -> Result<(Self, Revoking, Frozen)> {
        for _ in 0..20 {
            let (this, before) = (Self::new(nic, IDLE_MRS)?, count(Count::KeyChanges)?);
            let changes = || anyhow::Ok(count(Count::KeyChanges)?.wrapping_sub(before));
            let revoking = this.start_revoking()?;
            while changes()? == 0 && !revoking.has_returned() {}
            let frozen = Frozen::new()?;
            if (1..=IDLE_MRS).contains(&changes()?) {
                this.assert_holds_up(&revoking)?;
                return Ok((this, revoking, frozen));
            }
            drop(frozen);
            revoking.join()??;
        }
        bail!("the card never froze in the middle of a revocation")
    }

    fn start_revoking(&self) -> Result<Revoking> {
        let region = self.memory.region().clone();
        Pending::start(move || region.revoke())
    }

    fn glimpse(&self) -> Vec<Vec<u8>> {
        Traffic::glimpse(&self.witness.map)
    }

    fn grants(&self) -> Vec<Remote> {
        self.mrs.iter().map(|mr| mr.remote(0)).collect()
    }

    /// A frozen card may go on at any time, so the revocation must not give up on it.
    fn assert_holds_up(&self, revoking: &Revoking) -> Result<()> {
        revoking.wait_until_in(KEY_CHANGE)?;
        thread::sleep(Duration::from_secs(1));
        assert!(!revoking.has_returned(), "it did not wait for the card");
        assert_revoking(self.memory.region(), Reason::Requested)
    }

    /// Returns what the BAR held at the end of the revocation.
    fn finish(&self, revoking: Revoking) -> Result<Vec<Vec<u8>>> {
        revoking.join()??;
        let at_revoke = self.glimpse();
        assert_revoked(self.memory.region(), Reason::Requested)?;
        assert_eq!(Control::open()?.module()?.mappings, 0);
        self.memory.map.assert_raises_sigbus();
        Ok(at_revoke)
    }

    fn assert_ends_after_thaw(self, nic: &Nic, revoking: Revoking, frozen: Frozen) -> Result<()> {
        drop(frozen);
        let at_revoke = self.finish(revoking)?;
        let grants = self.grants();
        self.traffic.assert_cut_off()?;
        grants.into_iter().for_each(|grant| nic.assert_dead(grant));
        assert_unchanged(&self.witness, &at_revoke);
        Ok(())
    }

    /// Waits for the driver to set the card up again. No old key may come back with it.
    fn assert_keys_stay_dead(self, failure: Failure, before: &[Vec<u8>]) -> Result<Memory> {
        let grants = self.grants();
        self.traffic.abandon();
        failure.wait_for_driver()?;
        let nic = Nic::open()?;
        grants.into_iter().for_each(|grant| nic.assert_dead(grant));
        assert_unchanged(&self.witness, before);
        Ok(self.memory)
    }
}

#[track_caller]
fn assert_unchanged(witness: &Memory, before: &[Vec<u8>]) {
    assert!(
        Traffic::glimpse(&witness.map) == before,
        "bytes landed late"
    );
}

/// A card that has been killed or reset.
struct Failure {
    order: Order,
    earlier_recoveries: usize,
}

impl Failure {
    fn recoveries() -> Result<usize> {
        let log = run(&["dmesg"])?;
        Ok(log.matches("health recovery succeeded").count())
    }

    fn of_frozen_card(kind: Order, _frozen: Frozen) -> Result<Self> {
        let earlier_recoveries = Self::recoveries()?;
        order(kind)?;
        Ok(Self {
            order: kind,
            earlier_recoveries,
        })
    }

    fn wait_for_driver(self) -> Result<()> {
        match self.order {
            Order::Kill => revive(),
            _ => wait_until("the driver has recovered", || {
                Ok(Self::recoveries()? > self.earlier_recoveries)
            }),
        }
    }
}

/// Checks that the NIC serves `memory`, and leaves the card as a boot does.
fn assert_works_again(kind: Order, memory: &Memory) -> Result<()> {
    let nic = Nic::open()?;
    let mr = nic.register(&memory.map, Access::READ_WRITE)?;
    nic.assert_reaches(mr.remote(0), memory)?;
    memory.region().revoke()?;
    nic.assert_dead(mr.remote(0));
    assert_no_dma_was_refused()?;
    match kind {
        // The driver would not recover by itself again for some minutes.
        Order::Reset => revive(),
        _ => Ok(()),
    }
}

#[guest_test(nics = [ConnectX], both_routes)]
fn freeze_in_mid_transfer_holds_up_a_revoke() -> Result<()> {
    let nic = Nic::open()?;
    let (busy, frozen) = Busy::frozen_in_mid_transfer(&nic)?;
    let revoking = busy.start_revoking()?;
    busy.assert_holds_up(&revoking)?;
    busy.assert_ends_after_thaw(&nic, revoking, frozen)
}

#[guest_test(nics = [ConnectX], both_routes)]
fn freeze_in_mid_revoke_holds_it_up() -> Result<()> {
    let nic = Nic::open()?;
    let (busy, revoking, frozen) = Busy::frozen_in_mid_revoke(&nic)?;
    busy.assert_ends_after_thaw(&nic, revoking, frozen)
}

/// The MRs go with the NIC, and the region stays.
fn fails_in_mid_transfer(kind: Order) -> Result<()> {
    let (busy, frozen) = Busy::frozen_in_mid_transfer(&Nic::open()?)?;
    let before = busy.glimpse();
    let failure = Failure::of_frozen_card(kind, frozen)?;
    wait_until("the driver has let go", || {
        Ok(Control::open()?.module()?.mappings == 0)
    })?;
    let memory = busy.assert_keys_stay_dead(failure, &before)?;
    assert_live(memory.region())?;
    assert_works_again(kind, &memory)
}

/// The revocation ends once the driver has found the card gone.
fn fails_in_mid_revoke(kind: Order) -> Result<()> {
    let (busy, revoking, frozen) = Busy::frozen_in_mid_revoke(&Nic::open()?)?;
    let failure = Failure::of_frozen_card(kind, frozen)?;
    let at_revoke = busy.finish(revoking)?;
    busy.assert_keys_stay_dead(failure, &at_revoke)?;
    assert_works_again(kind, &Memory::new(Kind::Bar, PAGE)?)
}

#[guest_test(nics = [ConnectX], both_routes)]
fn death_in_mid_transfer() -> Result<()> {
    fails_in_mid_transfer(Order::Kill)
}

#[guest_test(nics = [ConnectX], both_routes)]
fn reset_in_mid_transfer() -> Result<()> {
    fails_in_mid_transfer(Order::Reset)
}

#[guest_test(nics = [ConnectX], both_routes)]
fn death_in_mid_revoke() -> Result<()> {
    fails_in_mid_revoke(Order::Kill)
}

#[guest_test(nics = [ConnectX], both_routes)]
fn reset_in_mid_revoke() -> Result<()> {
    fails_in_mid_revoke(Order::Reset)
}
