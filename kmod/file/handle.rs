// SPDX-License-Identifier: GPL-2.0

//! A file that holds one region or adopted range, with some of its rights.

use super::{
    attach, describe, export,
    ioctl::{self, check_reserved, hand_out, run, run_with_file, run_with_reply, Reply},
    publish,
};
use crate::{
    address::PhysAddr,
    globals::Globals,
    range::{self, PAGE_SIZE},
    refusal::{self, Outcome},
    region::{Held, Reason, Region},
    rights::Rights,
    source::adopt::adoptions::Claim,
    sys::{
        dma::cache_sync::Target,
        fs::{
            direct::{DirectFile, Direction},
            file::{FileOperations, NewFile, WaitQueue},
            node::Open,
        },
        mm::{self, cpu_access::CpuAccess},
        task,
    },
    uapi,
};
use kernel::{
    mm::virt::VmaNew,
    prelude::*,
    seq_file::SeqFile,
    sync::atomic::{Atomic, Relaxed},
};

pub(crate) struct Handle {
    /// Before `held`, which must outlive it.
    _claim: Option<Claim>,
    held: Held,
    rights: Rights,
    /// The region's count of losses when it was last described through this file.
    losses_seen: Atomic<u32>,
}

impl Handle {
    pub(super) fn for_creator(held: Held, claim: Option<Claim>) -> Result<NewFile> {
        let rights = Rights::access(held.writable).with(Rights::REVOKE);
        let mut handle = Self::borrowed(held, rights);
        handle._claim = claim;
        handle.into_file()
    }

    fn borrowed(held: Held, rights: Rights) -> Self {
        Self {
            _claim: None,
            losses_seen: Atomic::new(held.status().card_losses),
            held,
            rights,
        }
    }

    fn is_writable(&self) -> bool {
        self.rights.allows(Rights::WRITE)
    }

    fn into_file(self) -> Result<NewFile> {
        let writable = self.is_writable();
        NewFile::new(self, writable)
    }

    fn info(&self, call: &mut uapi::peermem_info) -> Outcome {
        check_reserved(call.after_id)?;
        check_reserved(call.overlapping_id)?;
        self.losses_seen
            .store(self.held.status().card_losses, Relaxed);
        describe::region(&self.held, self.rights, call);
        Ok(())
    }

    fn revoke(&self, call: &mut uapi::peermem_revoke) -> Outcome {
        check_reserved(call.id)?;
        self.rights.require(Rights::REVOKE)?;
        ioctl::revoke(&self.held, Reason::Requested, &mut call.header)
    }

    fn lend(&self, call: &mut uapi::peermem_lend) -> Outcome<Option<NewFile>> {
        let rights = Rights::from_bits(call.rights)?;
        // No page table can grant writing without reading.
        if !rights.allows(Rights::READ) {
            return Err(refusal::UNKNOWN_VALUE.of(call.rights));
        }
        self.rights.require(rights)?;
        let lent = Self::borrowed(self.held.clone(), rights);
        hand_out(lent.into_file()?, &mut call.out_fd)
    }

    fn attach(
        &self,
        call: &mut uapi::peermem_attach,
        reply: &mut Reply<uapi::peermem_attach>,
    ) -> Outcome<Option<NewFile>> {
        self.rights.require(Rights::READ)?;
        let grant = (self.held.region()?, self.is_writable());
        attach::attach(&*Globals::get()?, grant, call, reply).map(|()| None)
    }

    fn detach(&self, call: &mut uapi::peermem_detach) -> Outcome {
        check_reserved(call.id)?;
        attach::detach(&*Globals::get()?, self.held.id, call)
    }

    fn sync(&self, call: &mut uapi::peermem_sync) -> Outcome {
        check_reserved(call.reserved)?;
        let target = match call.target {
            uapi::PEERMEM_SYNC_FOR_DEVICE => Target::Device,
            uapi::PEERMEM_SYNC_FOR_CPU => {
                self.rights.require(Rights::WRITE).map(|()| Target::Cpu)?
            }
            target => return Err(refusal::UNKNOWN_VALUE.of(target)),
        };
        let offsets = range::bytes(call.offset, call.length)?;
        let ring = call.header.flags & uapi::PEERMEM_SYNC_RING != 0;
        self.held.check_contains(offsets, ring)?;
        self.held.region()?.sync(offsets, target)
    }

    fn direct_io(&self, call: &mut uapi::peermem_direct_io) -> Outcome {
        let (direction, right) = match call.direction {
            uapi::PEERMEM_SAVE => (Direction::Save, Rights::READ),
            uapi::PEERMEM_LOAD => (Direction::Load, Rights::WRITE),
            direction => return Err(refusal::UNKNOWN_VALUE.of(direction)),
        };
        let (region, offsets) = (self.held.region()?, range::bytes(call.offset, call.length)?);
        region.check_has_pages()?;
        self.rights.require(right)?;
        if !self.rights.allows(Rights::PIN) && !task::is_admin() {
            self.rights.require(Rights::PIN)?;
        }
        let file = (&DirectFile::new(call.fd, direction)?, call.position);
        call.out_count = Region::direct_io(region, offsets, file, self.is_writable())?;
        Ok(())
    }

    fn publish(&self, call: &mut uapi::peermem_publish) -> Outcome {
        self.rights.require(Rights::REVOKE)?;
        let region = self.held.region()?;
        publish::publish(&Globals::get()?.published, region, self.is_writable(), call)
    }
}

impl Open for Handle {
    fn open(minor: u32, readable: bool, writable: bool) -> Result<Self> {
        let (region, most) = Globals::get()?.published.find(minor).ok_or(ENXIO)?;
        let rights = match (readable, writable && most.allows(Rights::WRITE)) {
            (true, true) => most,
            (true, false) => most.without(Rights::WRITE),
            (false, true) => Rights::WRITE,
            (false, false) => return Err(EACCES),
        };
        Ok(Self::borrowed(Held::Region(region), rights))
    }
}

impl FileOperations for Handle {
    fn cpu_access(&self) -> Option<&CpuAccess> {
        self.held.region().ok().map(|region| region.cpu_access())
    }

    fn length(&self) -> u64 {
        self.held.length
    }

    /// Each handle that is open for reading has that right.
    fn copy(&self, offset: u64, user: UserPtr, length: usize, writes: bool) -> Result<usize> {
        if writes && !self.is_writable() {
            return Err(EACCES);
        }
        self.held.region()?.copy(offset, user, length, writes)
    }

    fn ioctl(&self, number: u32, at: UserPtr) -> Result {
        match ioctl::command_of(number) {
            uapi::PEERMEM_CMD_GET_INFO => run(at, |call| self.info(call)),
            uapi::PEERMEM_CMD_REVOKE => run(at, |call| self.revoke(call)),
            uapi::PEERMEM_CMD_LEND => run_with_file(at, |call| self.lend(call)),
            uapi::PEERMEM_CMD_EXPORT => {
                run_with_file(at, |call| export::of_handle(&self.held, self.rights, call))
            }
            uapi::PEERMEM_CMD_EXPORT_ADDRESS => {
                run_with_file(at, |call| export::of_address(&*Globals::get()?, call))
            }
            uapi::PEERMEM_CMD_NEXT_EVENT => {
                run(at, |call| describe::next_event(&self.held.services, call))
            }
            uapi::PEERMEM_CMD_ATTACH => run_with_reply(at, |call, reply| self.attach(call, reply)),
            uapi::PEERMEM_CMD_DETACH => run(at, |call| self.detach(call)),
            uapi::PEERMEM_CMD_SYNC => run(at, |call| self.sync(call)),
            uapi::PEERMEM_CMD_DIRECT_IO => run(at, |call| self.direct_io(call)),
            uapi::PEERMEM_CMD_PUBLISH => run(at, |call| self.publish(call)),
            _ => Err(ENOTTY),
        }
    }

    fn mmap(&self, vma: &VmaNew) -> Result {
        let offsets = mm::file_range(vma).ok_or(EINVAL)?;
        if offsets.start() != uapi::PEERMEM_STATUS_OFFSET {
            let region = self.held.region().map_err(|_| ENODEV)?;
            return Region::mmap(region, vma, self.rights);
        }
        if offsets.length() != PAGE_SIZE {
            return Err(EINVAL);
        }
        self.held.status_page()?.map(vma)
    }

    fn physical_address(&self, offset: u64) -> Option<PhysAddr> {
        self.held.physical_address(offset)
    }

    fn wait_queue(&self) -> &WaitQueue {
        &self.held.pollers
    }

    fn has_hung_up(&self) -> bool {
        self.held.is_revoked()
    }

    fn has_news(&self) -> bool {
        self.held.status().card_losses != self.losses_seen.load(Relaxed)
    }

    fn show_fdinfo(&self, out: &SeqFile) {
        describe::fdinfo(&self.held, self.rights, out);
    }
}
