// SPDX-License-Identifier: GPL-2.0

//! A file that holds one region, with some of its rights.

use super::{
    describe,
    ioctl::{self, check_reserved, hand_out, run, run_with_file},
};
use crate::{
    refusal::{self, Outcome},
    region::Held,
    rights::Rights,
    route,
    source::adopt::Claim,
    sys::{
        anchor::Anchor,
        file::{FileOperations, NewFile, WaitQueue},
        node::Open,
        pager, PAGE_SIZE,
    },
    uapi, SHARED,
};
use kernel::{
    mm::virt::VmaNew,
    prelude::*,
    seq_file::SeqFile,
    sync::Arc,
    uaccess::{UserSliceReader, UserSliceWriter},
};

pub(super) struct Handle {
    /// Before `held`, which must outlive it.
    _claim: Option<Claim>,
    held: Arc<Held>,
    rights: Rights,
}

impl Handle {
    pub(super) fn for_creator(held: Arc<Held>, claim: Option<Claim>) -> Result<NewFile> {
        let handle = Self {
            _claim: claim,
            rights: Rights::access(held.writable).with(Rights::REVOKE),
            held,
        };
        handle.into_file()
    }

    fn borrowed(held: Arc<Held>, rights: Rights) -> Self {
        Self {
            _claim: None,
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
        describe::region(&self.held, self.rights, call);
        Ok(())
    }

    fn revoke(&self, call: &mut uapi::peermem_revoke) -> Outcome {
        check_reserved(call.id)?;
        self.rights.require(Rights::REVOKE)?;
        ioctl::revoke(&self.held, uapi::PEERMEM_REASON_REQUESTED, &mut call.header)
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

    /// An adopted range is revoked from an MMU notifier, which can neither take a dma-buf's lock
    /// nor zap a mapping of ours.
    fn check_not_adopted(&self) -> Outcome {
        if self.held.is_adopted() {
            return Err(refusal::ADOPTED);
        }
        Ok(())
    }

    fn export(&self, call: &mut uapi::peermem_export) -> Outcome<Option<NewFile>> {
        check_reserved(call.reserved)?;
        self.check_not_adopted()?;
        if !self.is_writable() {
            return Err(refusal::EXPORT_READ_ONLY);
        }
        self.rights.require(Rights::READ)?;
        let pinned = call.header.flags & uapi::PEERMEM_EXPORT_PINNED != 0;
        if pinned {
            // A borrower must not be able to block the owner's revocation.
            self.rights.require(Rights::REVOKE)?;
        }
        hand_out(route::dmabuf::export(&self.held, pinned)?, &mut call.out_fd)
    }

    fn publish(&self, call: &mut uapi::peermem_publish) -> Outcome {
        self.rights.require(Rights::REVOKE)?;
        self.check_not_adopted()?;
        SHARED
            .get()?
            .published
            .add(&self.held, self.is_writable(), call)
    }
}

impl Open for Handle {
    fn open(minor: u32, readable: bool, writable: bool) -> Result<Self> {
        let (held, may_write) = SHARED.get()?.published.find(minor).ok_or(ENXIO)?;
        let rights = match (readable, writable && may_write) {
            (true, writable) => Rights::access(writable),
            (false, true) => Rights::WRITE,
            (false, false) => return Err(EACCES),
        };
        Ok(Self::borrowed(held, rights))
    }
}

impl FileOperations for Handle {
    fn anchor(&self) -> Option<&Anchor> {
        self.held.anchor.as_ref()
    }

    fn length(&self) -> u64 {
        self.held.length()
    }

    /// Only a handle that is open for reading gets here, and each of those has the right.
    fn read(&self, offset: u64, out: UserSliceWriter) -> Result<usize> {
        self.held.read(offset, out)
    }

    fn write(&self, offset: u64, data: UserSliceReader) -> Result<usize> {
        if !self.is_writable() {
            return Err(EACCES);
        }
        self.held.write(offset, data)
    }

    fn ioctl(&self, number: u32, at: UserPtr) -> Result {
        const EXPORT: u32 = uapi::PEERMEM_EXPORT_PINNED;
        const REVOKE: u32 = uapi::PEERMEM_REVOKE_FORCE;
        match ioctl::command_of(number) {
            uapi::PEERMEM_CMD_GET_INFO => run(at, 0, |call| self.info(call)),
            uapi::PEERMEM_CMD_REVOKE => run(at, REVOKE, |call| self.revoke(call)),
            uapi::PEERMEM_CMD_LEND => run_with_file(at, 0, |call| self.lend(call)),
            uapi::PEERMEM_CMD_EXPORT => run_with_file(at, EXPORT, |call| self.export(call)),
            uapi::PEERMEM_CMD_PUBLISH => run(at, 0, |call| self.publish(call)),
            _ => Err(ENOTTY),
        }
    }

    fn mmap(&self, vma: &VmaNew) -> Result {
        if pager::file_offset(vma, vma.start() as u64) != uapi::PEERMEM_STATUS_OFFSET {
            return Held::mmap(&self.held, vma, self.is_writable());
        }
        if vma.end().abs_diff(vma.start()) as u64 != PAGE_SIZE {
            return Err(EINVAL);
        }
        self.held.status_page()?.map(vma)
    }

    fn physical_address(&self, offset: u64) -> Option<u64> {
        self.held.memory.extents.contiguous(offset, 1)
    }

    fn wait_queue(&self) -> &WaitQueue {
        &self.held.pollers
    }

    fn has_hung_up(&self) -> bool {
        self.held.is_revoked()
    }

    fn show_fdinfo(&self, out: &SeqFile) {
        describe::fdinfo(&self.held, self.rights, out);
    }
}
