// SPDX-License-Identifier: GPL-2.0

//! Direct I/O between frames of RAM and someone else's file.

use crate::{
    allocation::charged,
    extent::{Extent, Position},
    range::{PAGE_SHIFT, PAGE_SIZE},
    refusal::{self, Outcome},
    sys::{memory::frames::Frames, shim},
};
use kernel::{bindings, error::to_result, fs::LocalFile, prelude::*, sync::aref::ARef};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Save,
    Load,
}

/// # Invariants
///
/// The file is open for `direction`, and its direct I/O has ended when a call returns.
pub(crate) struct DirectFile {
    file: ARef<LocalFile>,
    pub(crate) direction: Direction,
    /// What offsets, lengths and positions must be multiples of.
    pub(crate) block_size: u32,
}

impl DirectFile {
    /// Many files accept `O_DIRECT`, and copy all the same.
    pub(crate) fn new(fd: i32, direction: Direction) -> Outcome<Self> {
        let bad_file = refusal::BAD_FILE.of(fd as u32);
        let file = LocalFile::fget(fd as u32).map_err(|_| bad_file)?;
        let raw = file.as_ptr();
        // SAFETY: The file is held.
        let (is_open, is_direct, magic) = unsafe {
            (
                shim::shim_file_is_open_for(raw, direction == Direction::Save),
                shim::shim_file_is_direct(raw),
                shim::shim_file_magic(raw),
            )
        };
        if !is_open {
            return Err(bad_file);
        }
        let block_size = block_size(&file, magic)?.ok_or(refusal::CACHED_FILE.of(magic))?;
        if !is_direct {
            return Err(refusal::NOT_DIRECT.of(fd as u32));
        }
        Ok(Self {
            file,
            direction,
            block_size,
        })
    }

    /// Returns how many bytes it has moved. `offsets` are shorter than 2 GiB.
    pub(crate) fn transfer(&self, frames: &Frames, offsets: Extent, position: u64) -> Result<u64> {
        let saves = self.direction == Direction::Save;
        if !frames.is_ram() || !(saves || frames.is_writable()) {
            return Err(EINVAL);
        }
        let (extents, mut length) = (|| frames.extents().slice(offsets), 0u64);
        let mut pieces = KVVec::with_capacity(extents().count(), charged())?;
        for extent in extents() {
            let start = extent.start().get();
            let piece = bindings::bio_vec {
                // SAFETY: RAM has pages.
                bv_page: unsafe { shim::shim_phys_to_page((start >> PAGE_SHIFT) << PAGE_SHIFT) },
                bv_len: extent.length().try_into()?,
                bv_offset: (start % PAGE_SIZE) as u32,
            };
            pieces.push(piece, charged())?;
            length = length.saturating_add(extent.length());
        }
        let (file, count) = (self.file.as_ptr(), pieces.len().try_into()?);
        // SAFETY: The pieces add up to `length` bytes of the frames, which outlast the I/O by the
        // invariant.
        let moved =
            unsafe { shim::shim_direct_io(file, saves, pieces.as_ptr(), count, length, position) };
        u64::try_from(moved).map_err(|_| Error::from_errno(moved as c_int))
    }
}

fn block_size(file: &LocalFile, magic: u64) -> Result<Option<u32>> {
    let raw = file.as_ptr();
    let is_known = [bindings::EXT4_SUPER_MAGIC, bindings::XFS_SUPER_MAGIC].map(u64::from);
    // SAFETY: The file is held.
    unsafe {
        if !shim::shim_file_is_regular(raw) {
            return Ok(Some(shim::shim_file_sector_size(raw)).filter(|size| *size != 0));
        }
        if !is_known.contains(&magic) {
            return Ok(None);
        }
        let alignment = shim::shim_file_direct_alignment(raw);
        to_result(alignment)?;
        // xfs copies a part of a block that is shared.
        Ok((alignment != 0).then(|| shim::shim_file_block_size(raw).max(alignment as u32)))
    }
}
