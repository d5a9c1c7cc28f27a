// SPDX-License-Identifier: MIT OR Apache-2.0

//! What regions and adopted ranges have in common.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::time::Duration;

use crate::error::{During, Failure};
use crate::io::Widest;
use crate::kept_export::KeptExport;
use crate::mmap::Mmap;
use crate::waiting::Deadline;
use crate::{Bytes, Cause, Info, Reason, Result, Revocation, Rights, Source, State, abi, ioctl};

/// The state of a region or adopted range at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// It leaves [`State::Live`] before any MR dies.
    pub state: State,
    /// [`Reason::None`] while it is live.
    pub reason: Reason,
    /// The cards that were attached, and now neither fill nor read the region.
    pub lost_cards: u32,
    /// Counts up at each such loss, so it shows one that has been mended since. It is zero for a
    /// handle that is write-only. Polling for `POLLPRI` waits for the next.
    pub card_losses: u32,
}

/// A descriptor that holds a region or an adopted range. Clones share the descriptor.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// `None` for a node that was opened write-only, since Linux maps only readable files.
    status_page: Option<StatusPage>,
    fd: OwnedFd,
    id: u64,
    length: u64,
    rights: Rights,
    source: Source,
    widest_access: Widest,
    kept_export: KeptExport,
}

#[derive(Debug)]
struct StatusPage(Mmap);

impl StatusPage {
    fn map(file: impl AsFd) -> Result<Self, Failure> {
        let length = size_of::<abi::peermem_status>();
        Mmap::new(file, abi::PEERMEM_STATUS_OFFSET, length, false).map(Self)
    }

    #[inline]
    fn state(&self) -> u32 {
        self.word(offset_of!(abi::peermem_status, state))
    }

    fn reason(&self) -> u32 {
        self.word(offset_of!(abi::peermem_status, reason))
    }

    #[inline]
    fn word(&self, offset: usize) -> u32 {
        let word = self.0.as_ptr().wrapping_add(offset).cast();
        // SAFETY: `offset` is that of a field in the status page, which stays mapped through a
        // revoke. The kernel writes it atomically, and a relaxed load is valid on read-only memory.
        let value = unsafe { AtomicU32::from_ptr(word) }.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        value
    }
}

impl Handle {
    /// Takes a descriptor that another process passed on.
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        Self::new(fd).during(|| "use the descriptor as a handle")
    }

    pub(crate) fn new(fd: OwnedFd) -> Result<Self, Failure> {
        let Info {
            id,
            length,
            rights,
            source,
            cache,
            ..
        } = get_info(&fd)?;
        let status_page = rights
            .contains(Rights::READ)
            .then(|| StatusPage::map(&fd))
            .transpose()?;
        Ok(Self(Arc::new(Shared {
            status_page,
            fd,
            id,
            length,
            rights,
            source,
            widest_access: Widest::under(cache),
            kept_export: KeptExport::default(),
        })))
    }

    /// The id, which is never reused while the module is loaded.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The length of the memory in bytes.
    pub fn length(&self) -> u64 {
        self.0.length
    }

    /// What this handle may do.
    pub fn rights(&self) -> Rights {
        self.0.rights
    }

    /// Where the memory comes from.
    pub fn source(&self) -> Source {
        self.0.source
    }

    pub(crate) fn widest_access(&self) -> Widest {
        self.0.widest_access
    }

    pub(crate) fn kept_export(&self) -> &KeptExport {
        &self.0.kept_export
    }

    /// Asks the module for everything that it knows.
    pub fn info(&self) -> Result<Info> {
        get_info(self).during(|| format!("describe region {}", self.id()))
    }

    /// Whether no revoke has begun. This makes no system call, unless the handle is write-only.
    ///
    /// False does not mean that NICs have stopped. Only [`State::Revoked`] means that.
    #[inline]
    pub fn is_live(&self) -> bool {
        match &self.0.status_page {
            Some(page) => page.state() == abi::PEERMEM_STATE_LIVE,
            None => self.ask_status().state == State::Live,
        }
    }

    /// [`Self::is_live`] without its slow path, for a handle that has mapped or adopted memory. Such
    /// a handle can read, and so has a status page.
    #[inline]
    pub(crate) fn page_says_live(&self) -> bool {
        let page = self.0.status_page.as_ref();
        page.is_some_and(|page| page.state() == abi::PEERMEM_STATE_LIVE)
    }

    /// For a handle that has a status page, as above.
    pub(crate) fn needs_sync(&self) -> bool {
        let page = self.0.status_page.as_ref();
        page.is_some_and(|page| page.word(offset_of!(abi::peermem_status, needs_sync)) != 0)
    }

    /// The state and the reason. This makes no system call, unless the handle is write-only.
    pub fn status(&self) -> Status {
        let Some(page) = &self.0.status_page else {
            return self.ask_status();
        };
        let state = State::from_raw(page.state());
        let reason = match state {
            State::Live => Reason::None,
            _ => Reason::from_raw(page.reason()),
        };
        Status {
            state,
            reason,
            lost_cards: page.word(offset_of!(abi::peermem_status, lost_cards)),
            card_losses: page.word(offset_of!(abi::peermem_status, card_losses)),
        }
    }

    #[cold]
    fn ask_status(&self) -> Status {
        // Without an answer, the memory can be called neither live nor revoked.
        let unknown = (State::Revoking, Reason::None, 0);
        let (state, reason, lost_cards) =
            get_info(self).map_or(unknown, |info| (info.state, info.reason, info.lost_cards));
        Status {
            state,
            reason,
            lost_cards,
            card_losses: 0,
        }
    }

    /// Names an operation on a part of the memory, for an error.
    pub(crate) fn describe(&self, verb: &str, offset: u64, length: usize) -> String {
        let length = Bytes(length as u64);
        format!(
            "{verb} {length} at offset {offset:#x} of region {}",
            self.id()
        )
    }

    pub(crate) fn check_rights(&self, needed: Rights) -> Result<(), Failure> {
        if self.rights().contains(needed) {
            return Ok(());
        }
        let (needed, held) = (needed.bits().into(), self.rights().bits().into());
        Err(Failure::refused(Cause::NoRight, needed, held))
    }

    #[inline]
    pub(crate) fn check_live(&self) -> Result<(), Failure> {
        if self.is_live() {
            return Ok(());
        }
        Err(self.not_live())
    }

    /// Unlike the module's refusal, a handle knows whether the revocation is complete.
    #[cold]
    fn not_live(&self) -> Failure {
        let Status { state, reason, .. } = self.status();
        let verb = if state == State::Revoked {
            "was"
        } else {
            "is being"
        };
        Failure {
            text: format!("the memory {verb} revoked because {}", reason.describe()),
            ..Failure::refused(Cause::Revoked, reason.to_raw().into(), 0)
        }
    }

    /// Revokes the memory, and returns once no NIC can touch it. Revoking twice succeeds.
    ///
    /// Fails with `EBUSY`, and changes nothing, while a dma-buf that was exported as pinned is open, a
    /// card that no IOMMU can cut off is attached or held back, or direct I/O is in progress.
    pub fn revoke(&self) -> Result<()> {
        self.revoke_with(0).map(drop)
    }

    /// Revokes as much as can be revoked now, even if pinned dma-bufs are open.
    ///
    /// After [`Revocation::Pinned`], [`Self::wait`] tells when the revocation is complete.
    pub fn force_revoke(&self) -> Result<Revocation> {
        self.revoke_with(abi::PEERMEM_REVOKE_FORCE)
    }

    fn revoke_with(&self, flags: u32) -> Result<Revocation> {
        let header = ioctl::flags(flags);
        ioctl::call(
            self,
            abi::PEERMEM_REVOKE,
            abi::peermem_revoke { header, id: 0 },
        )
        .map(|answer| Revocation::from_header(&answer.header))
        .during(|| format!("revoke region {}", self.id()))
    }

    /// Sleeps until a revoke has finished and returns its reason, or `None` after `timeout`.
    ///
    /// To wait for other things too, poll the descriptor for reading.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<Option<Reason>> {
        let has_ended = Deadline::after(timeout).wait_for(self);
        let reason = has_ended.map(|has_ended| has_ended.then(|| self.status().reason));
        reason.during(|| format!("wait for region {}", self.id()))
    }

    /// Exports whole pages as a dma-buf, for importers that can be revoked. An importer maps all of
    /// a dma-buf, so export no more than an MR needs.
    pub fn export_range(&self, offset: u64, length: usize) -> Result<OwnedFd> {
        self.export_part(offset, length, 0)
    }

    /// As [`Self::export_range`], but pinned, as by [`Region::export_pinned`](crate::Region::export_pinned).
    pub fn export_range_pinned(&self, offset: u64, length: usize) -> Result<OwnedFd> {
        self.export_part(offset, length, abi::PEERMEM_EXPORT_PINNED)
    }

    fn export_part(&self, offset: u64, length: usize, flags: u32) -> Result<OwnedFd> {
        match length {
            0 => Err(Failure::refused(Cause::ZeroLength, 0, 0)),
            _ => self.export_with(offset, length as u64, flags),
        }
        .during(|| self.describe("export", offset, length))
    }

    /// A `length` of zero means the rest.
    pub(crate) fn export_with(
        &self,
        offset: u64,
        length: u64,
        flags: u32,
    ) -> Result<OwnedFd, Failure> {
        let argument = abi::peermem_export {
            header: ioctl::flags(flags),
            offset,
            length,
            ..Default::default()
        };
        ioctl::open(self, argument)
    }

    /// Makes a handle with only some of this one's rights, to pass to someone else.
    pub fn lend(&self, rights: Rights) -> Result<Handle> {
        ioctl::open(
            self,
            abi::peermem_lend {
                rights: rights.bits(),
                ..Default::default()
            },
        )
        .and_then(Self::new)
        .during(|| format!("lend region {}", self.id()))
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}

fn get_info(file: impl AsFd) -> Result<Info, Failure> {
    ioctl::call(file, abi::PEERMEM_GET_INFO, abi::peermem_info::default()).map(Info::from)
}
