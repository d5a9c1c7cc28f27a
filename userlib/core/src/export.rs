// SPDX-License-Identifier: MIT OR Apache-2.0

//! A dma-buf of whatever is mapped at an address.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;

use crate::error::{During, Failure, Result};
use crate::node::{open_any_or_handle, open_control};
use crate::{Bytes, Cause, Refusal, Rights, abi, ioctl};

/// Why `ibv_reg_dmabuf_mr` answers `IBV_ACCESS_MW_BIND` with `EINVAL`.
pub const NO_WINDOWS: &str = "the RDMA core allows no memory windows on a dma-buf; \
                              leave out IBV_ACCESS_MW_BIND, or use the peer route";

/// What [`export_address`] returns.
#[derive(Debug)]
#[non_exhaustive]
pub struct AddressExport {
    /// It can be closed once it is registered.
    pub dmabuf: OwnedFd,
    /// Where the first byte of the range is in the dma-buf.
    pub offset: u64,
    /// The region or adopted range behind it. `None` for someone else's dma-buf, which peermem
    /// cannot revoke.
    pub id: Option<u64>,
    /// Those of the mapping. Give no MR more.
    pub rights: Rights,
}

/// Exports `length` bytes at `start` as a dma-buf. They must lie in one region, or in one mapping of
/// a BAR, a dma-buf or a driver's buffer. `linux/peermem.h` has the rules for each.
///
/// The caller needs `/dev/peermem`, or else any published region or open handle.
///
/// # Safety
///
/// The result can be registered in safe code. While such an MR exists the NIC may read and write
/// the memory, so no reference may point into it.
pub unsafe fn export_address(start: *const u8, length: usize) -> Result<AddressExport> {
    AddressExport::new(None, (start.addr() as u64, length), false, 0)
        .during(|| format!("export {} at {start:p}", Bytes(length as u64)))
}

/// What became of [`AddressExport::import`].
#[doc(hidden)]
pub struct Import<T> {
    pub export: AddressExport,
    pub is_pinned: bool,
    pub outcome: Result<T, Errno>,
}

impl AddressExport {
    /// Exports the range, and has `importer` take it. With `may_pin`, a NIC that refuses that is offered
    /// a pinned export, if the mapping has the right. Without a `file` of the module, it opens one.
    #[doc(hidden)]
    pub fn import<T>(
        file: Option<BorrowedFd<'_>>,
        range: (u64, usize),
        writes: bool,
        may_pin: bool,
        mut importer: impl FnMut(&Self) -> Result<T, Errno>,
    ) -> Result<Import<T>, Failure> {
        let mut attempt = |flags| {
            Self::new(file, range, writes, flags).map(|export| Import {
                outcome: importer(&export),
                is_pinned: flags != 0,
                export,
            })
        };
        let revocable = attempt(0)?;
        Ok(match revocable.outcome {
            Err(Errno::EOPNOTSUPP) if may_pin => {
                attempt(abi::PEERMEM_EXPORT_PINNED).unwrap_or(revocable)
            }
            _ => revocable,
        })
    }

    /// Fails for a read-only mapping if the MR `writes`, which the module never learns.
    fn new(
        file: Option<BorrowedFd<'_>>,
        (address, length): (u64, usize),
        writes: bool,
        flags: u32,
    ) -> Result<Self, Failure> {
        let opened;
        let file = match file {
            Some(file) => file,
            None => {
                opened = open_any_or_handle()?;
                opened.as_fd()
            }
        };
        let argument = abi::peermem_export_address {
            header: ioctl::flags(flags),
            address,
            length: length as u64,
            ..Default::default()
        };
        let read_only = || Failure::refused(Cause::ReadOnly, address, 0);
        let (dmabuf, answer) = ioctl::open_with_answer(file, argument).map_err(|failure| {
            match failure.refusal.map(|refusal| refusal.cause) {
                Some(Cause::ExportReadOnly) if writes => read_only(),
                _ => failure,
            }
        })?;
        let rights = Rights::from_bits_retain(answer.out_rights);
        if writes && !rights.contains(Rights::WRITE) {
            return Err(read_only());
        }
        Ok(Self {
            dmabuf,
            offset: answer.out_offset,
            id: (answer.out_id != 0).then_some(answer.out_id),
            rights,
        })
    }

    /// Why the module refused an importer of this dma-buf, if that is the last thing that it refused
    /// and the caller may read its log.
    #[doc(hidden)]
    pub fn latest_refusal(&self) -> Option<Refusal> {
        let control = open_control().ok()?;
        let module = abi::peermem_get_module::default();
        let module = ioctl::call(&control, abi::PEERMEM_GET_MODULE, module).ok()?;
        let wanted = abi::peermem_event {
            after_sequence: module.out_total_refusals.checked_sub(1)?,
            log: abi::PEERMEM_LOG_REFUSALS,
            ..Default::default()
        };
        let event = ioctl::call(&control, abi::PEERMEM_NEXT_EVENT, wanted).ok()?;
        Refusal::from_raw(event.out_cause, event.out_asked, event.out_limit)
            .filter(|_| Some(event.out_id) == self.id)
    }
}
