// SPDX-License-Identifier: MIT OR Apache-2.0

//! Memory with a peer writing to it, for tests of what must and must not cut the peer off.

use super::{Memory, Nic, Traffic, assert_bytes, assert_live, assert_revoked};
use anyhow::{Context, Result};
use peermem::{Control, Handle, Log, Reason, What};
use peermem_verbs::{Access, MemoryRegion};

/// How another driver's mapping comes under the module's watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    ByRegistration,
    ByIoctl,
}

impl Adoption {
    pub const BOTH: [Self; 2] = [Self::ByRegistration, Self::ByIoctl];
}

pub struct InUse<'a> {
    traffic: Traffic,
    mr: MemoryRegion,
    handle: Option<Handle>,
    revocations: u64,
    nic: &'a Nic,
    memory: &'a Memory,
}

impl<'a> InUse<'a> {
    /// `adoption` makes no difference to a region.
    pub fn start(nic: &'a Nic, memory: &'a Memory, adoption: Adoption) -> Result<Self> {
        let handle = match (&memory.region, adoption) {
            (Some(region), _) => Some(Handle::clone(region)),
            (None, Adoption::ByIoctl) => Some(Handle::clone(&*memory.adopt()?)),
            (None, Adoption::ByRegistration) => None,
        };
        let mr = nic.register(&memory.map, Access::READ_WRITE)?;
        Ok(Self {
            traffic: Traffic::start(nic, mr.remote(0), memory.map.length())?,
            mr,
            handle,
            revocations: Control::open()?.module()?.total_revocations,
            nic,
            memory,
        })
    }

    #[track_caller]
    pub fn assert_undisturbed(&mut self) -> Result<()> {
        self.traffic.assert_flowing()?;
        assert_eq!(
            Control::open()?.module()?.total_revocations,
            self.revocations
        );
        self.handle.iter().try_for_each(assert_live)
    }

    /// For an event that the kernel handles after the test has raised it.
    pub fn wait_for_revocation(&self) -> Result<()> {
        let handle = self
            .handle
            .as_ref()
            .context("there is no handle to wait on")?;
        handle
            .wait(Some(super::PATIENCE))?
            .context("it is still live")?;
        Ok(())
    }

    /// Checks that the revocation is over already, and that the peer gets an error and changes no
    /// more bytes. Returns the dead MR.
    #[track_caller]
    pub fn assert_revoked(self, reason: Reason) -> Result<MemoryRegion> {
        if let Some(handle) = &self.handle {
            assert_revoked(handle, reason)?;
        }
        let event = Control::open()?.next_event(Log::Revocations, self.revocations)?;
        assert_eq!(
            event.context("nothing was revoked")?.what,
            What::Revoked(reason)
        );
        if self.memory.region.is_some() {
            self.memory.map.assert_raises_sigbus();
        }
        // Only the host can still see the bytes.
        let canary = self
            .memory
            .backing
            .map(|_| self.memory.fill(fastrand::u64(..)));
        self.traffic.assert_cut_off()?;
        self.nic.assert_dead(self.mr.remote(0));
        if let Some(canary) = canary {
            assert_bytes(&self.memory.contents()?, &canary?);
        }
        Ok(self.mr)
    }
}
