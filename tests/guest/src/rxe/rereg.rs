// SPDX-License-Identifier: MIT OR Apache-2.0

//! `ibv_rereg_mr` for rxe, which has it in the kernel but not in libibverbs.

use nix::errno::Errno;
use peermem_verbs::{Access, MemoryRegion};

/// `struct ib_uverbs_cmd_hdr`, then `struct ib_uverbs_rereg_mr`.
#[derive(Default)]
#[repr(C)]
struct Command {
    number: u32,
    in_words: u16,
    out_words: u16,
    response: u64,
    mr_handle: u32,
    flags: u32,
    start_length_and_iova: [u64; 3],
    pd_handle: u32,
    access: u32,
}

/// Sends the command straight to the kernel. rxe keeps the MR's keys.
pub fn change_access(mr: &MemoryRegion, access: Access) -> nix::Result<()> {
    const REREG_MR: u32 = 11;
    const CHANGE_ACCESS: u32 = 1 << 2;

    // SAFETY: the MR is live, and so is its context.
    let (mr_handle, device) = unsafe { ((*mr.as_raw()).handle, (*(*mr.as_raw()).context).cmd_fd) };
    let mut keys = [0u32; 2];
    let command = Command {
        number: REREG_MR,
        in_words: (size_of::<Command>() / 4) as u16,
        out_words: keys.len() as u16,
        response: keys.as_mut_ptr() as u64,
        mr_handle,
        flags: CHANGE_ACCESS,
        access: access.bits(),
        ..Command::default()
    };
    // SAFETY: the kernel reads the command, and writes only the two words of `keys`.
    let written = unsafe { libc::write(device, (&raw const command).cast(), size_of::<Command>()) };
    Errno::result(written).map(drop)
}
